#include "targets/hexagon/device/mappings.h"

#include "batch/address_window.h"
#include "targets/hexagon/device/setup.h"
#include "targets/hexagon/device/system.h"

namespace hexloom::npu {
namespace {

/// From v75, the ordinary mapping calls are those whose size is unsigned.
bool uses_later_calls() { return setup.version >= 75 && present(HAP_mmap2, HAP_munmap2); }

struct BufferMapper {
    uint32_t spare_bytes;

    [[nodiscard]] uint32_t map(int32_t descriptor, uint32_t bytes) const {
        return map_block(descriptor, bytes + spare_bytes);
    }
    void unmap(const Mapping& mapping) const {
        unmap_block(mapping.address, mapping.bytes + spare_bytes);
    }
} buffer_mapper;

AddressWindow window;

} // namespace

bool can_map() { return uses_later_calls() || present(HAP_mmap, HAP_munmap); }

uint32_t map_block(int32_t descriptor, uint32_t bytes) {
    // ggml's own backend has seen a first attempt fail and a second succeed.
    for (int attempt = 0; attempt < 2; ++attempt) {
        const uint32_t address = address_of(
            uses_later_calls()
                ? HAP_mmap2(nullptr, bytes, read_and_write, 0, descriptor, 0)
                : HAP_mmap(nullptr, static_cast<int>(bytes), read_and_write, 0, descriptor, 0));
        if (address != 0 && address != UINT32_MAX) {
            return address;
        }
    }
    return 0;
}

void unmap_block(uint32_t address, uint32_t bytes) {
    if (uses_later_calls()) {
        HAP_munmap2(at_address(address), bytes);
    } else {
        HAP_munmap(at_address(address), static_cast<int>(bytes));
    }
}

void open_window(uint32_t bytes, uint32_t spare_bytes) {
    window.set_room(bytes);
    buffer_mapper = {spare_bytes};
}

bool map_buffers(JobBuffer* buffers, uint32_t count) {
    return window.bring(buffer_mapper, buffers, count);
}

void unmap_buffer(int32_t descriptor) { window.forget(buffer_mapper, descriptor); }

void meet_host() { qurt_mem_cache_clean(0, 0, flush_and_invalidate_all, data_cache); }

} // namespace hexloom::npu
