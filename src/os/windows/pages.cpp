// Large pages need a privilege that users do not have, so all pages here are small.

#include "os/pages.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "os/windows/views.h"

namespace hexloom::os {

size_t page_bytes() { return 4096; } // on x64 and on ARM64

void Pages::Unmap::operator()(void* start) const { win32::free_replaceable(start, bytes); }

Result<Pages> Pages::allocate(size_t bytes) {
    const size_t whole = align_up(std::max<size_t>(bytes, 1), page_bytes());
    void* start = whole < bytes ? nullptr : win32::allocate_replaceable(whole);
    if (start == nullptr) {
        return error("cannot allocate {} MiB: the system is out of memory", bytes >> 20);
    }
    Pages pages;
    pages.mapping_ = {start, Unmap{whole}};
    pages.bytes_ = {static_cast<uint8_t*>(start), bytes};
    return pages;
}

// Windows counts all memory against the size of its page file, touched or not.
Result<Pages> Pages::allocate_sparse(size_t bytes) { return allocate(bytes); }

void Pages::avoid_huge_pages() const {}

void prefault(std::span<uint8_t> pages) {
    // A read is enough, since Windows has no shared page of zeros.
    for (size_t at = 0; at < pages.size(); at += page_bytes()) {
        [[maybe_unused]] const uint8_t byte = *static_cast<volatile uint8_t*>(&pages[at]);
    }
}

// Shared memory is for the emulator and for forks, and Windows has neither.

Result<std::shared_ptr<const SharedMemory>> allocate_shared(size_t /*bytes*/) {
    return error("that needs Linux");
}

void stop_sharing(const SharedMemory& /*memory*/) {}

} // namespace hexloom::os
