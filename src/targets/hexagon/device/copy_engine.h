#pragma once

#include "device/exec/run.h"
#include "targets/hexagon/device/descriptor.h"

namespace hexloom::npu {

/// One worker's DMA queue, as Platform::start_copy describes it. All zeros is an idle engine.
///
/// Transfers go through the L2 cache, so that they see what an earlier stage wrote and a later
/// stage sees what they wrote. Only a clean source bypasses it, which is nearly twice as fast.
class CopyEngine {
public:
    /// DMA moves what goes into or out of VTCM. Other copies are made by the worker itself.
    void configure(const uint8_t* vtcm, size_t vtcm_bytes);

    CopyTicket start(const Piece& from, uint8_t* to, size_t pitch);
    /// Gives the number of times that it has been called.
    uint32_t finish(CopyTicket ticket);

private:
    static constexpr uint32_t ring_size = 64;

    /// The engine and the worker write neighbours at the same time, so each has a cache line.
    struct alignas(64) Slot {
        Descriptor descriptor;
    };

    void push(const Descriptor& shape, uint32_t flags, const uint8_t* from, uint8_t* to);
    void copy_by_rows(const Piece& from, uint8_t* to, size_t pitch, bool dma, uint32_t flags);
    void retire();

    Slot ring_[ring_size];
    uint32_t pushed_;
    uint32_t retired_;
    uint32_t finishes_;
    uint32_t vtcm_;
    uint32_t vtcm_bytes_;   ///< 0 without DMA
    uint32_t flags_[2];     ///< of a transfer into VTCM, by whether its source is clean
    uint32_t widest_field_; ///< of a row's bytes and strides
};

} // namespace hexloom::npu
