#include "targets/hexagon/device/resources.h"

#include "targets/hexagon/device/setup.h"

namespace hexloom::npu {
namespace {

constexpr uint32_t least_vtcm_bytes = 256 << 10;
/// Long enough for a program that shares VTCM by turns to finish its batch.
constexpr uint32_t first_wait_us = 1'000'000;
constexpr uint32_t later_wait_us = 50'000;

/// VTCM comes in one page, and the sizes of pages are powers of two.
uint32_t next_smaller_page(uint32_t bytes) { return 1U << (31 - __builtin_clz(bytes - 1)); }

} // namespace

bool Resources::available() {
    return present(compute_resource_query_VTCM, compute_resource_attr_init,
                   compute_resource_attr_set_vtcm_param_v2, compute_resource_attr_get_vtcm_ptr_v2,
                   compute_resource_acquire, compute_resource_release);
}

uint32_t Resources::total_vtcm() {
    uint32_t total = 0;
    uint32_t free = 0;
    uint64_t layouts[2][32]; // some systems refuse null here
    return compute_resource_query_VTCM(0, &total, layouts[0], &free, layouts[1]) == 0 ? total : 0;
}

bool Resources::acquire(uint32_t microseconds) {
    ResourceAttributes attributes{};
    compute_resource_attr_init(&attributes);
    // One page, as open code asks for. On v68 none is above 4 MiB, and no operand of the matrix
    // unit crosses from one to the next.
    const uint32_t page = setup.version == 68 ? smaller(bytes_, 4U << 20) : bytes_;
    compute_resource_attr_set_vtcm_param_v2(&attributes, bytes_, page, bytes_);
    if (matrix_unit_) {
        compute_resource_attr_set_hmx_param(&attributes, 1);
    }
    cached_ = present(compute_resource_attr_set_cache_mode, compute_resource_acquire_cached,
                      compute_resource_release_cached) &&
              compute_resource_attr_set_cache_mode(&attributes, 1) == 0;
    if (present(compute_resource_attr_set_release_callback)) {
        const auto note = [](uint32_t, void* wanted) {
            __atomic_store_n(static_cast<uint32_t*>(wanted), 1, __ATOMIC_RELAXED);
            return 0;
        };
        compute_resource_attr_set_release_callback(&attributes, note, &wanted_);
    }
    context_ = compute_resource_acquire(&attributes, microseconds);
    uint32_t granted = 0;
    if (context_ != 0 &&
        (compute_resource_attr_get_vtcm_ptr_v2(&attributes, &vtcm_, &granted) != 0 ||
         granted < bytes_)) {
        compute_resource_release(context_);
        context_ = 0;
    }
    held_ = context_ != 0 && !cached_;
    return context_ != 0;
}

/// The system gives a cached context whether or not its resources are free, so only holding tells.
bool Resources::can_have(uint32_t bytes, bool matrix_unit, uint32_t microseconds) {
    bytes_ = bytes;
    matrix_unit_ = matrix_unit;
    if (!hold(microseconds)) {
        cancel();
        return false;
    }
    let_go();
    return true;
}

bool Resources::reserve(uint32_t bytes, bool matrix_unit) {
    matrix_unit = matrix_unit && present(compute_resource_attr_set_hmx_param,
                                         compute_resource_hmx_lock, compute_resource_hmx_unlock);
    for (uint32_t wait = first_wait_us;; wait = later_wait_us) {
        if (can_have(bytes, matrix_unit, wait) ||
            (matrix_unit && can_have(bytes, false, later_wait_us))) {
            return true;
        }
        if (bytes <= least_vtcm_bytes) {
            return false;
        }
        bytes = next_smaller_page(bytes);
    }
}

void Resources::cancel() {
    let_go();
    if (context_ != 0) {
        compute_resource_release(context_);
    }
    *this = {};
}

bool Resources::hold(uint32_t microseconds) {
    if (!held_) {
        __atomic_store_n(&wanted_, 0, __ATOMIC_RELAXED);
        held_ = (context_ != 0 || acquire(microseconds)) &&
                (!cached_ || compute_resource_acquire_cached(context_, microseconds) == 0);
    }
    return held_;
}

void Resources::let_go() {
    if (held_ && cached_) {
        compute_resource_release_cached(context_);
    } else if (held_) {
        compute_resource_release(context_);
        context_ = 0;
    }
    held_ = false;
}

void Resources::yield() {
    if (__atomic_load_n(&wanted_, __ATOMIC_RELAXED) != 0) {
        let_go();
    }
}

} // namespace hexloom::npu
