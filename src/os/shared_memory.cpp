#include "os/shared_memory.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "os/failure.h"

namespace hexloom::os {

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
