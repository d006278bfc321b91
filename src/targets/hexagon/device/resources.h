#pragma once

#include "targets/hexagon/device/system.h"
#include "targets/hexagon/protocol/protocol.h"

namespace hexloom::npu {

/// VTCM and the matrix unit. Other programs want them as well, so they are held
/// only during a call, and handed over between batches on request. No batch leaves anything in VTCM
/// for the next.
class Resources {
public:
    static bool available();
    static uint32_t total_vtcm();

    /// Gets as much as can be had of `bytes`, and with it the matrix unit if that is wanted and
    /// free.
    bool reserve(uint32_t bytes, bool matrix_unit);
    void cancel();

    bool hold(uint32_t microseconds = 10'000'000);
    void let_go();
    /// Lets go if another program has asked.
    void yield();

    [[nodiscard]] uint8_t* vtcm() const { return static_cast<uint8_t*>(vtcm_); }
    [[nodiscard]] uint32_t vtcm_bytes() const { return bytes_; }
    [[nodiscard]] bool has_matrix_unit() const { return matrix_unit_; }

    /// For the calling thread.
    [[nodiscard]] bool lock_matrix_unit() const {
        return matrix_unit_ && compute_resource_hmx_lock(context_) == 0;
    }
    void unlock_matrix_unit() const { compute_resource_hmx_unlock(context_); }

private:
    bool acquire(uint32_t microseconds);
    bool can_have(uint32_t bytes, bool matrix_unit, uint32_t microseconds);

    uint32_t bytes_;
    uint32_t context_;
    void* vtcm_;
    bool cached_; ///< the system keeps the context, and its address, while we do not hold it
    bool held_;
    bool matrix_unit_;
    uint32_t wanted_;
};

} // namespace hexloom::npu
