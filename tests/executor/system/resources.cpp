// VTCM and the matrix unit. Another program always wants VTCM, and wipes it whenever it gets it. It
// is at a new address each time that it is acquired anew, and cannot be touched in between. A
// cached context is given whether or not what it names is free. On v68 it comes in pages of at most
// 4 MiB.
//
// Faults: "no-vtcm", "vtcm-held" (all but 384 KiB, for good), "hmx-held", "hang", and "old-system",
// which has no cached contexts.

#include <unistd.h>

#include "chip/dma.h"
#include "chip/hmx.h"
#include "chip/memory.h"
#include "report.h"
#include "system/services.h"

namespace hexloom::executor {
namespace {

/// What has been asked for. The library has one set of attributes at a time.
struct Request {
    uint32_t bytes;
    uint32_t least_page;
    bool matrix_unit;
    bool cached;
    uint32_t callback;
    uint32_t callback_state;
} request;

constexpr uint32_t context_number = 1;
/// One who waits for the matrix unit sleeps on this, which is no word's address.
constexpr uint32_t matrix_unit_futex = 0x100;

uint32_t vtcm;
uint32_t contexts;
bool is_granted;

uint32_t query(uint32_t /*application*/, uint32_t total, uint32_t /*layout*/, uint32_t free) {
    store(total, timing.costs.vtcm_bytes);
    store(free, timing.costs.vtcm_bytes);
    return 0;
}

uint32_t grant() {
    while (has_fault("hang")) {
        pause();
    }
    if (has_fault("no-vtcm") || (has_fault("vtcm-held") && request.bytes > 384 << 10) ||
        (has_fault("hmx-held") && request.matrix_unit)) {
        return refused;
    }
    is_granted = true;
    mark(vtcm, request.bytes, Line::Vtcm);
    std::memset(device_view + vtcm, 0xFF, request.bytes);
    if (request.callback != 0) {
        call_back(request.callback, context_number, request.callback_state);
    }
    return 0;
}

uint32_t take_away() {
    if (!dma::is_settled() || hmx::owner != nullptr) {
        complain("VTCM is given back while DMA or HMX may use it");
    }
    is_granted = false;
    mark(vtcm, request.bytes, Line::Unmapped);
    return 0;
}

uint32_t release() {
    --contexts;
    return take_away();
}

uint32_t acquire() {
    static uint32_t turns;
    vtcm = vtcm_start + (turns++ % 8 << 24);
    const uint32_t largest_page = timing.version == 68 ? 4 << 20 : timing.costs.vtcm_bytes;
    if (request.bytes > timing.costs.vtcm_bytes || request.least_page > largest_page ||
        (!request.cached && grant() != 0)) {
        return 0;
    }
    ++contexts;
    return context_number;
}

uint32_t lock_matrix_unit() {
    if (!hmx::has_power) {
        fail("HMX is locked without power, which resets the NPU");
    }
    if (!request.matrix_unit || !is_granted) {
        return refused;
    }
    ++totals.system_calls;
    pause_for(timing.matrix_lock / 2);
    if (hmx::owner != nullptr) {
        retry_after(matrix_unit_futex);
    } else {
        hmx::owner = self;
        hmx::forget();
        ++totals.matrix_locks;
    }
    return 0;
}

uint32_t unlock_matrix_unit() {
    if (hmx::owner != self) {
        return refused;
    }
    hmx::await();
    ++totals.system_calls;
    pause_for(timing.matrix_lock / 2);
    hmx::owner = nullptr;
    wake(matrix_unit_futex, 1);
    return 0;
}

template <auto Member> uint32_t set_attribute(uint32_t /*attributes*/, uint32_t value) {
    request.*Member = value;
    return 0;
}

uint32_t set_vtcm(uint32_t /*attributes*/, uint32_t bytes, uint32_t least_page) {
    request.bytes = bytes;
    request.least_page = least_page;
    return 0;
}

uint32_t set_callback(uint32_t /*attributes*/, uint32_t function, uint32_t state) {
    request.callback = function;
    request.callback_state = state;
    return 0;
}

uint32_t tell_vtcm(uint32_t /*attributes*/, uint32_t address, uint32_t bytes) {
    store(address, vtcm);
    store(bytes, request.bytes);
    return 0;
}

} // namespace

void audit_resources() {
    if (contexts != 0) {
        complain("the process ends while it has VTCM");
    }
}

Services resource_services() {
    Services services = {
        {"compute_resource_query_VTCM", query},
        {"compute_resource_attr_init", +[] { return (request = {}).bytes; }},
        {"compute_resource_attr_set_hmx_param", set_attribute<&Request::matrix_unit>},
        {"compute_resource_attr_set_vtcm_param_v2", set_vtcm},
        {"compute_resource_attr_set_release_callback", set_callback},
        {"compute_resource_attr_get_vtcm_ptr_v2", tell_vtcm},
        {"compute_resource_acquire", acquire},
        {"compute_resource_release", release},
        {"compute_resource_hmx_lock", lock_matrix_unit},
        {"compute_resource_hmx_unlock", unlock_matrix_unit},
    };
    if (!has_fault("old-system")) {
        services.emplace_back("compute_resource_attr_set_cache_mode",
                              set_attribute<&Request::cached>);
        services.emplace_back("compute_resource_acquire_cached", grant);
        services.emplace_back("compute_resource_release_cached", take_away);
    }
    return services;
}

} // namespace hexloom::executor
