#include "failing_system.h"

#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>

namespace hexloom::test {
namespace {

std::atomic<uint64_t> calls, threads, failures, first_failure, failure_count;

bool next_call_fails() {
    const uint64_t number = calls++;
    const bool fails = number >= first_failure && number - first_failure < failure_count;
    failures += fails ? 1 : 0;
    return fails;
}

void* allocate(size_t bytes, std::align_val_t alignment) {
    void* memory = nullptr;
    const bool fails = next_call_fails() ||
                       posix_memalign(&memory, static_cast<size_t>(alignment), bytes + !bytes) != 0;
    return fails ? nullptr : memory;
}

} // namespace

void fail_allocations(uint64_t first, uint64_t count) {
    calls = threads = failures = 0;
    first_failure = first;
    failure_count = count;
}

uint64_t allocations_so_far() { return calls; }

Allocations stop_failing() {
    failure_count = 0;
    return {calls, threads, failures};
}

} // namespace hexloom::test

using hexloom::test::allocate;
using hexloom::test::next_call_fails;

// A sanitizer has its own of each form, so none may be left to call another.

void* operator new(size_t bytes, std::align_val_t alignment, const std::nothrow_t&) noexcept {
    return allocate(bytes, alignment);
}
void* operator new(size_t bytes, std::align_val_t alignment) {
    void* memory = allocate(bytes, alignment);
    return memory != nullptr ? memory : throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
    return allocate(bytes, std::align_val_t{16});
}
void* operator new(size_t bytes) { return operator new(bytes, std::align_val_t{16}); }
void* operator new[](size_t bytes) { return operator new(bytes); }
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { operator delete(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { operator delete(memory); }
void operator delete(void* memory, size_t, std::align_val_t) noexcept { operator delete(memory); }
void operator delete[](void* memory) noexcept { operator delete(memory); }
void operator delete[](void* memory, size_t) noexcept { operator delete(memory); }

// The linker's option --wrap gives these their names.
extern "C" {

decltype(mmap) __real_mmap;
decltype(pthread_create) __real_pthread_create;

void* __wrap_mmap(void* at, size_t bytes, int access, int flags, int descriptor, off_t offset) {
    if (next_call_fails()) {
        errno = ENOMEM;
        return MAP_FAILED;
    }
    return __real_mmap(at, bytes, access, flags, descriptor, offset);
}

int __wrap_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                          void* argument) {
    ++hexloom::test::threads;
    return next_call_fails() ? EAGAIN : __real_pthread_create(thread, attributes, body, argument);
}
}
