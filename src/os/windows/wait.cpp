#include "os/wait.h"

#include "os/windows/win32.h"

namespace hexloom::os {
namespace {

template <class Word> void wait_on_address(const std::atomic<Word>& word, Word value) {
    while (word == value) {
        WaitOnAddress(const_cast<std::atomic<Word>*>(&word), &value, sizeof value, INFINITE);
    }
}

} // namespace

void wait_while(const std::atomic<uint32_t>& word, uint32_t value) { wait_on_address(word, value); }
void wait_while(const std::atomic<uint64_t>& word, uint64_t value) { wait_on_address(word, value); }

void wake_all(std::atomic<uint32_t>& word) { WakeByAddressAll(&word); }
void wake_all(std::atomic<uint64_t>& word) { WakeByAddressAll(&word); }

} // namespace hexloom::os
