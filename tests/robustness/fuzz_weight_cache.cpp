// An input says how a good file of the weight cache is damaged: its first byte changes the length,
// its second the time, and the rest is laid over the trailer by exclusive or.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <vector>

#include "base/arithmetic.h"
#include "host/runtime/cache_file.h"

using namespace hexloom;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    if (size < 2) {
        return 0;
    }
    const CacheTrailer good{.model = {.inode = 5},
                            .offset = 96,
                            .bytes = 64,
                            .layout = 7,
                            .path_bytes = 8,
                            .sealed = 1000};
    const CacheLabel label{"/a/model", good};
    const size_t trailer = good.bytes + good.path_bytes;
    std::vector<uint8_t> file(label.file_bytes());
    std::memcpy(&file[good.bytes], label.model.data(), good.path_bytes);
    std::memcpy(&file[trailer], &good, sizeof good);
    for (size_t i = 0; i < std::min(size - 2, sizeof good); ++i) {
        file[trailer + i] ^= data[2 + i];
    }
    const auto written = read_as<CacheTrailer>(&file[trailer]);
    static_cast<void>(parse_cache_file_name({reinterpret_cast<const char*>(data), size}));
    file.resize(file.size() + static_cast<int8_t>(data[0]));
    const timespec time{good.sealed + data[1] / 2, data[1] % 2};
    const timespec times[2] = {time, time};

    static const int descriptor = memfd_create("entry", 0);
    if (ftruncate(descriptor, 0) != 0 ||
        pwrite(descriptor, file.data(), file.size(), 0) != std::ssize(file) ||
        futimens(descriptor, times) != 0) {
        __builtin_trap();
    }
    CacheTrailer right = good;
    right.sealed = time.tv_sec;
    const bool is_sound =
        data[0] == 0 && time.tv_nsec == 0 && std::memcmp(&written, &right, sizeof right) == 0;
    if (holds(os::File(text("/proc/self/fd/{}", descriptor)), label) != is_sound) {
        __builtin_trap();
    }
    return 0;
}
