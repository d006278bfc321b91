#pragma once

// In place of std::atomic's wait and notify_all, which on Windows libc++ 19 does by polling, with
// sleeps of up to 8 ms.

#include <atomic>
#include <cstdint>

namespace hexloom::os {

/// Sleeps until it is woken and finds another value.
void wait_while(const std::atomic<uint32_t>& word, uint32_t value);
void wait_while(const std::atomic<uint64_t>& word, uint64_t value);

void wake_all(std::atomic<uint32_t>& word);
void wake_all(std::atomic<uint64_t>& word);

} // namespace hexloom::os
