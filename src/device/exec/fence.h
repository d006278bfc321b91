#pragma once

#include "batch/plans/collective.h"
#include "device/exec/call.h"

namespace hexloom::HEXLOOM_ISA {

inline Fences& fences_of(const Call& call, const FenceOp& params) {
    return *reinterpret_cast<Fences*>(call.tensor(params.fences).data);
}

/// How many fences this rank has reached.
inline uint32_t fences_reached(const Call& call, const FenceOp& params) {
    return __atomic_load_n(&fences_of(call, params).reached[params.rank].word, __ATOMIC_RELAXED);
}

/// One worker calls this, in a stage of its own. Afterwards its rank sees all that the others wrote
/// before the same fence, or the batch has failed.
inline void pass_fence(const Call& call, const FenceOp& params) {
    const Platform& platform = call.platform();
    const auto sync = [&](const FenceLine* line) {
        if (platform.sync_cache != nullptr) {
            platform.sync_cache(line, sizeof(FenceLine));
        }
    };
    const auto put = [&](FenceLine& line, uint32_t word) {
        __atomic_store_n(&line.word, word, __ATOMIC_RELEASE);
        sync(&line);
    };
    const auto get = [&](const FenceLine& line) {
        sync(&line);
        return __atomic_load_n(&line.word, __ATOMIC_ACQUIRE);
    };
    Fences& fences = fences_of(call, params);
    sync(nullptr);
    const uint32_t number = fences_reached(call, params) + 1;
    put(fences.reached[params.rank], number);
    // One gap between two readings of the clock counts for at most a sixteenth of the time-out. A
    // longer one means that this rank was suspended, and then the others probably were too.
    const uint64_t timeout = uint64_t{params.timeout_ms} * 1000000;
    auto is_late = [&, last = platform.nanoseconds(), waited = uint64_t{0}]() mutable {
        const uint64_t now = platform.nanoseconds();
        waited += smaller(now - last, timeout / 16);
        last = now;
        return waited > timeout;
    };
    for (uint32_t rank = 0, spins = 0; rank < params.ranks;) {
        if (static_cast<int32_t>(get(fences.reached[rank]) - number) >= 0) {
            ++rank;
        } else if (get(fences.broken) != 0 || (spins % 16 == 15 && is_late())) {
            put(fences.broken, 1);
            call.fail(Status::NoAnswer);
            return;
        } else {
            platform.relax(spins++);
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
