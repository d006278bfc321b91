// The emulator's model of the NPU's system, made as unkind as the real one may be:
//
// - The device sees a copy of shared memory, which meets the host's only when it cleans its cache.
// - Another program always wants VTCM, and wipes it whenever it gets it. It is at a new address
//   each time that it is acquired anew, and cannot be touched in between.
//
// The faults are "stale-cache", "no-vtcm", "hang", "old-system" (no cached contexts), and the name
// of an import, which is then missing.

#include "services.h"

#include "base/arithmetic.h"

namespace hexloom::npu {
namespace {

struct Cached {
    uint32_t* shared;
    uint32_t* seen;
    uint32_t* when_read;
    uint32_t bytes;
};
Cached cached[256];

uint32_t* new_words(uint32_t bytes) {
    return at_address<uint32_t>(
        system_call(Linux::Map, 0, bytes, read_and_write, private_anonymous_mapping, -1));
}

void* map(void* at, int bytes, int protection, int flags, int descriptor, long offset) {
    void* shared = HAP_mmap(at, bytes, protection, flags, descriptor, offset);
    for (Cached& entry : cached) {
        if (entry.shared == nullptr && address_of(shared) != UINT32_MAX) {
            entry = {static_cast<uint32_t*>(shared), new_words(bytes), new_words(bytes),
                     static_cast<uint32_t>(bytes)};
            return entry.seen;
        }
    }
    return at_address(UINT32_MAX);
}

int unmap(void* address, int bytes) {
    for (Cached& entry : cached) {
        if (entry.seen == address) {
            HAP_munmap(entry.shared, bytes);
            HAP_munmap(entry.seen, bytes);
            HAP_munmap(entry.when_read, bytes);
            entry = {};
        }
    }
    return 0;
}

int clean_cache(uint32_t /*address*/, uint32_t /*bytes*/, int operation, int cache) {
    if (operation != 4 || cache != 1) {
        return -1;
    }
    const bool stale = same(fault, "stale-cache");
    for (const Cached& entry : cached) {
        // In the large buffer of tensors, a stale cache keeps whatever it has read once.
        const bool keeps = stale && entry.bytes > 64 << 10;
        for (uint32_t i = 0; i < ceil_div(entry.bytes, 4); ++i) {
            if (entry.seen[i] != entry.when_read[i]) {
                entry.shared[i] = entry.seen[i];
            }
            if (!keeps || entry.seen[i] == 0) {
                entry.seen[i] = entry.shared[i];
            }
            entry.when_read[i] = entry.seen[i];
        }
    }
    return 0;
}

ReleaseCallback* release_callback;
void* release_state;
void* vtcm;
uint32_t vtcm_bytes;

int set_release_callback(ResourceAttributes* /*attributes*/, ReleaseCallback* callback,
                         void* state) {
    release_callback = callback;
    release_state = state;
    return 0;
}

void protect_vtcm(uint32_t protection) {
    const uint32_t before = address_of(vtcm) % 4096;
    system_call(Linux::Protect, address_of(vtcm) - before, vtcm_bytes + before, protection);
}

int grant(uint32_t context, uint32_t /*microseconds*/) {
    if (same(fault, "hang")) {
        qurt_timer_sleep(3'600'000'000);
    }
    protect_vtcm(read_and_write);
    __builtin_memset(vtcm, 0xFF, vtcm_bytes);
    return release_callback(context, release_state);
}

int take_away(uint32_t /*context*/) {
    protect_vtcm(0);
    return 0;
}

uint32_t acquire(ResourceAttributes* attributes, uint32_t microseconds) {
    if (same(fault, "no-vtcm")) {
        return 0;
    }
    const uint32_t context = compute_resource_acquire(attributes, microseconds);
    compute_resource_attr_get_vtcm_ptr_v2(attributes, &vtcm, &vtcm_bytes);
    if (same(fault, "old-system")) {
        new_words(vtcm_bytes / 8); // moves the next one
        grant(context, 0);
    } else {
        take_away(context);
    }
    return context;
}

struct Service {
    const char* name;
    uint32_t address;

    template <class Function>
    Service(const char* its_name, Function* function)
        : name(its_name), address(reinterpret_cast<uintptr_t>(function)) {}
};

} // namespace

uint32_t find_service(const char* name) {
    const bool old = same(fault, "old-system");
    const Service services[] = {
        {"qurt_thread_create", qurt_thread_create},
        {"qurt_thread_join", qurt_thread_join},
        {"qurt_thread_exit", qurt_thread_exit},
        {"qurt_thread_get_id", qurt_thread_get_id},
        {"qurt_thread_get_priority", qurt_thread_get_priority},
        {"qurt_futex_wait", qurt_futex_wait},
        {"qurt_futex_wake", qurt_futex_wake},
        {"qurt_timer_sleep", qurt_timer_sleep},
        {"qurt_hvx_get_units", +[] { return 4 << 8; }},
        {"qurt_hvx_lock", qurt_hvx_lock},
        {"qurt_hvx_unlock", qurt_hvx_unlock},
        {"qurt_mem_cache_clean", clean_cache},
        {"HAP_mmap", map},
        {"HAP_munmap", unmap},
        {"HAP_power_set", HAP_power_set},
        {"compute_resource_query_VTCM", compute_resource_query_VTCM},
        {"compute_resource_attr_init", compute_resource_attr_init},
        {"compute_resource_attr_set_cache_mode",
         old ? nullptr : compute_resource_attr_set_cache_mode},
        {"compute_resource_attr_set_hmx_param", compute_resource_attr_set_hmx_param},
        {"compute_resource_attr_set_vtcm_param_v2", compute_resource_attr_set_vtcm_param_v2},
        {"compute_resource_attr_set_release_callback", set_release_callback},
        {"compute_resource_attr_get_vtcm_ptr_v2", compute_resource_attr_get_vtcm_ptr_v2},
        {"compute_resource_acquire", acquire},
        {"compute_resource_release", compute_resource_release},
        {"compute_resource_acquire_cached", old ? nullptr : grant},
        {"compute_resource_release_cached", old ? nullptr : take_away},
        {"compute_resource_hmx_lock", compute_resource_hmx_lock},
        {"compute_resource_hmx_unlock", compute_resource_hmx_unlock},
    };
    for (const Service& service : services) {
        if (same(name, service.name) && !same(name, fault)) {
            return service.address;
        }
    }
    return 0;
}

} // namespace hexloom::npu
