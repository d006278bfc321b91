#include "os/pages.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "os/failure.h"
#include "os/posix/linux_numbers.h"

namespace hexloom::os {

size_t page_bytes() { return sysconf(_SC_PAGESIZE); }

void Pages::Unmap::operator()(void* start) const { munmap(start, bytes); }

Result<Pages> Pages::allocate(size_t bytes) {
    const size_t alignment = bytes >= huge_page_bytes ? huge_page_bytes : 1;
    size_t mapped = bytes + alignment;
    void* start = mapped < bytes ? MAP_FAILED
                                 : mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        return error("cannot allocate {} MiB: the system is out of memory", bytes >> 20);
    }
    Pages pages;
    pages.mapping_ = {start, Unmap{mapped}};
    pages.bytes_ = {static_cast<uint8_t*>(std::align(alignment, bytes, start, mapped)), bytes};
    if (bytes >= huge_page_bytes) {
        madvise(start, bytes / huge_page_bytes * huge_page_bytes, MADV_HUGEPAGE);
    }
    return pages;
}

Result<Pages> Pages::allocate_sparse(size_t bytes) {
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
        return error("cannot reserve {} MiB of addresses", bytes >> 20);
    }
    Pages pages;
    pages.mapping_ = {start, Unmap{bytes}};
    pages.bytes_ = {static_cast<uint8_t*>(start), bytes};
    return pages;
}

void Pages::avoid_huge_pages() const { madvise(bytes_.data(), bytes_.size(), MADV_NOHUGEPAGE); }

void prefault(std::span<uint8_t> pages) {
    madvise(pages.data(), pages.size(), MADV_POPULATE_WRITE);
}

Result<std::shared_ptr<const SharedMemory>> allocate_shared(size_t bytes) {
    if (bytes > max_file_bytes()) {
        return failure_of(EFBIG);
    }
    // Android declares memfd_create only from version 11 on.
    const auto descriptor = static_cast<int>(syscall(SYS_memfd_create, "hexloom", MFD_CLOEXEC));
    if (descriptor < 0) {
        return failure_of(errno);
    }
    void* data = ftruncate(descriptor, static_cast<off_t>(bytes)) == 0
                     ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0)
                     : MAP_FAILED;
    if (data == MAP_FAILED) {
        const int code = errno;
        close(descriptor);
        return failure_of(code);
    }
    const auto release = [](const SharedMemory* memory) {
        munmap(memory->data, memory->bytes);
        close(memory->descriptor);
        delete memory;
    };
    return std::shared_ptr<const SharedMemory>(
        new SharedMemory{static_cast<uint8_t*>(data), bytes, descriptor}, release);
}

void stop_sharing(const SharedMemory& memory) {
    const auto map = [&](int flags, int descriptor) {
        return mmap(memory.data, memory.bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE | flags, descriptor, 0) != MAP_FAILED;
    };
    if (!map(0, memory.descriptor)) {
        map(MAP_ANONYMOUS, -1);
    }
}

} // namespace hexloom::os
