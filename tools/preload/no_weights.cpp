// Preloaded into the llama-bench that builds a graph for `hexloom explain`. llama.cpp maps a model
// and has the system read all of it at once. A plan needs no weight, and the header is read by
// other means, so here the mapping of a GGUF file is one of zeros.

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <string_view>

namespace {

bool is_model(int file) {
    char magic[4] = {};
    return pread(file, magic, sizeof magic, 0) == sizeof magic &&
           std::string_view(magic, sizeof magic) == "GGUF";
}

} // namespace

// Under other names, since C libraries declare these two differently.
extern "C" __attribute__((visibility("default"))) void* hexloom_mmap(void*, size_t, int, int, int,
                                                                     off_t) __asm__("mmap");
extern "C" __attribute__((visibility("default"), alias("mmap"))) void*
hexloom_mmap64(void*, size_t, int, int, int, off_t) __asm__("mmap64");

extern "C" void* hexloom_mmap(void* at, size_t bytes, int protection, int flags, int file,
                              off_t offset) {
    if (at == nullptr && (flags & MAP_ANONYMOUS) == 0 && protection == PROT_READ &&
        is_model(file)) {
        flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        file = -1;
        offset = 0;
    }
    // Not the C library's function: looking that up may allocate, and an allocator maps.
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<void*>(
        syscall(SYS_mmap, at, bytes, long{protection}, long{flags}, long{file}, offset));
}
