#include "os/wait.h"

namespace hexloom::os {

void wait_while(const std::atomic<uint32_t>& word, uint32_t value) { word.wait(value); }
void wait_while(const std::atomic<uint64_t>& word, uint64_t value) { word.wait(value); }

void wake_all(std::atomic<uint32_t>& word) { word.notify_all(); }
void wake_all(std::atomic<uint64_t>& word) { word.notify_all(); }

} // namespace hexloom::os
