#include "targets/cpu/host_memory.h"

#include <algorithm>
#include <utility>

#include "os/wait.h"

namespace hexloom {
namespace {

constexpr size_t huge_pages_ahead = 4;

} // namespace

Result<std::unique_ptr<Memory>> HostMemory::allocate(size_t bytes) {
    Result<os::Pages> pages = os::Pages::allocate(bytes);
    if (!pages) {
        return pages.error();
    }
    return {std::make_unique<HostMemory>(std::move(*pages))};
}

void HostMemory::prefault_ahead() {
    const size_t pages = size() / os::huge_page_bytes;
    size_t next = 0;
    for (size_t writer = 0; next < pages && (writer = writers_page_) != stopped;) {
        next = std::max(next, writer + 1);
        if (next < pages && next <= writer + huge_pages_ahead) {
            os::prefault({data() + next++ * os::huge_page_bytes, os::huge_page_bytes});
        } else if (next < pages) {
            os::wait_while(writers_page_, writer);
        }
    }
}

void HostMemory::expect_writes(uint64_t offset) {
    if (size() < huge_pages_ahead * os::huge_page_bytes || writers_page_ == stopped) {
        return;
    }
    writers_page_ = offset / os::huge_page_bytes;
    os::wake_all(writers_page_);
    if (prefaulter_.start<&HostMemory::prefault_ahead>(*this) != 0) { // the writer takes the faults
        writers_page_ = stopped;
    }
}

void HostMemory::stop_prefaulting() {
    writers_page_ = stopped;
    os::wake_all(writers_page_);
    prefaulter_.join();
}

bool HostMemory::accept_mappings() {
    // Prefaulting would make private copies of mapped pages, and each small weight between two
    // mappings would cost a huge page.
    if (!std::exchange(has_mappings_, true)) {
        stop_prefaulting();
        pages_.avoid_huge_pages();
    }
    return true;
}

} // namespace hexloom
