#include "targets/hexagon/device/matrix_queue.h"

#include "targets/hexagon/device/chip.h"
#include "targets/hexagon/device/workers.h"

namespace hexloom::npu {
namespace {

constexpr uint32_t closed = 1U << max_threads;
constexpr uint32_t nobody = max_threads;

/// A bit for each worker whose product is not done, and `closed`. The server sleeps on this.
uint32_t pending;
const TileProduct* products[max_threads];
uint32_t served = nobody;
bool is_awake;

/// A product is soon done, and soon followed by another, so the first pauses are short. Each
/// turn takes issue slots from those who work, so each length has a loop of its own.
template <class Waits> HEXLOOM_INLINE void spin_while(const Waits& waits) {
    constexpr uint32_t short_pauses = 16;
    constexpr uint32_t long_pauses = 1024;
#pragma GCC unroll 1
    for (uint32_t i = 0; i < short_pauses; ++i) {
        if (!waits()) {
            return;
        }
        __asm__ volatile("pause(#64)");
    }
#pragma GCC unroll 1
    for (uint32_t i = 0; i < long_pauses; ++i) {
        if (!waits()) {
            return;
        }
        __asm__ volatile("pause(#255)");
    }
    for (uint32_t spins = long_pauses; waits(); ++spins) {
        relax(spins);
    }
}

bool is_pending(uint32_t worker) {
    return (__atomic_load_n(&pending, __ATOMIC_ACQUIRE) >> worker & 1) != 0;
}

} // namespace

void post_product(const Worker& worker, const TileProduct& product) {
    products[worker.index] = &product;
    __asm__ volatile("syncht" : : : "memory"); // the operands' stores may still be on their way
    __atomic_fetch_or(&pending, 1U << worker.index, __ATOMIC_RELEASE);
    if (!__atomic_load_n(&is_awake, __ATOMIC_RELAXED)) {
        qurt_futex_wake(&pending, 1);
    }
}

void await_product_start(const Worker& worker) {
    spin_while([own = worker.index] {
        return is_pending(own) && __atomic_load_n(&served, __ATOMIC_RELAXED) != own;
    });
}

void await_product(const Worker& worker) {
    spin_while([own = worker.index] { return is_pending(own); });
}

void close_matrix_queue() {
    __atomic_fetch_or(&pending, closed, __ATOMIC_RELEASE);
    qurt_futex_wake(&pending, 1);
}

bool serve_matrix_queue(const Resources& resources) {
    uint32_t state = 0;
    while ((state = __atomic_load_n(&pending, __ATOMIC_ACQUIRE)) == 0) {
        qurt_futex_wait(&pending, 0);
    }
    const bool wanted = state != closed;
    __atomic_store_n(&is_awake, true, __ATOMIC_RELAXED);
    const bool locked = wanted && resources.lock_matrix_unit();
    for (uint32_t next = 0; state != closed; state = __atomic_load_n(&pending, __ATOMIC_ACQUIRE)) {
        if (state == 0) {
            spin_while([] { return __atomic_load_n(&pending, __ATOMIC_RELAXED) == 0; });
            continue;
        }
        next = __builtin_ctz(state >> next != 0 ? state >> next << next : state); // each in turn
        __atomic_store_n(&served, next, __ATOMIC_RELAXED);
        if (locked) {
            multiply_tiles(*products[next]);
        }
        __atomic_store_n(&served, nobody, __ATOMIC_RELAXED);
        __atomic_fetch_and(&pending, ~(1U << next++), __ATOMIC_RELEASE);
    }
    if (locked) {
        resources.unlock_matrix_unit();
    }
    __atomic_store_n(&is_awake, false, __ATOMIC_RELAXED);
    __atomic_store_n(&pending, 0, __ATOMIC_RELAXED);
    return locked || !wanted;
}

} // namespace hexloom::npu
