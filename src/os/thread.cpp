#include "os/thread.h"

namespace hexloom::os {

int Thread::start(void* (*body)(void*), void* argument) noexcept {
    if (is_running()) {
        return 0;
    }
    const int failure = pthread_create(&handle_, nullptr, body, argument);
    if (failure == 0) {
        started_.emplace();
    }
    return failure;
}

void Thread::join() {
    if (is_running()) {
        pthread_join(handle_, nullptr);
    }
    started_.reset();
}

} // namespace hexloom::os
