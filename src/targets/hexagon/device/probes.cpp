#include "targets/hexagon/device/probes.h"

#include "device/units/tiles.h"
#include "targets/hexagon/device/system.h"

namespace hexloom::npu {
namespace {

const ProbeRequest* current_probe;

const uint8_t* share_of(const Worker& worker) {
    return at_address(current_probe->address + worker.index * current_probe->worker_bytes);
}

void issue_packets(Run& /*run*/, Worker& /*worker*/) {
    static_assert(ProbeRequest::steps == 16 * 256);
    for (uint32_t i = 0; i < current_probe->repeats; ++i) {
        uint32_t count = 0;
        __asm__ volatile("loop0(1f, #256)\n"
                         "1: .rept 15\n"
                         "{ %0 = add(%0, #1) }\n"
                         ".endr\n"
                         "{ %0 = add(%0, #1); nop }:endloop0"
                         : "+r"(count)
                         :
                         : "lc0", "sa0");
    }
}

/// Each load gives the address of the next.
void chase_in_vtcm(Run& /*run*/, Worker& worker) {
    static_assert(ProbeRequest::steps == 16 * 256);
    uint32_t at = address_of(worker.scratch);
    *at_address<uint32_t>(at) = at;
    for (uint32_t i = 0; i < current_probe->repeats; ++i) {
        __asm__ volatile("loop0(1f, #256)\n"
                         "1: .rept 15\n"
                         "{ %0 = memw(%0 + #0) }\n"
                         ".endr\n"
                         "{ %0 = memw(%0 + #0); nop }:endloop0"
                         : "+r"(at)
                         :
                         : "lc0", "sa0", "memory");
    }
}

__attribute__((target("hvxv68,hvx-length128b"))) void load_vectors(Run& /*run*/, Worker& worker) {
    for (uint32_t i = 0; i < current_probe->repeats; ++i) {
        const uint8_t* at = share_of(worker);
        __asm__ volatile("loop0(1f, %1)\n"
                         "1: { v0 = vmem(%0++#1) }\n"
                         "{ v1 = vmem(%0++#1); nop }:endloop0"
                         : "+r"(at)
                         : "r"(current_probe->worker_bytes / 256)
                         : "lc0", "sa0", "v0", "v1", "memory");
    }
}

template <bool Bypass> void stream_by_dma(Run& run, Worker& worker) {
    constexpr uint32_t slots = 4;
    const uint32_t piece = smaller<uint32_t>(
        ProbeRequest::piece_bytes, 1U << (31 - __builtin_clz(worker.scratch_bytes / slots)));
    CopyTicket tickets[slots];
    uint32_t started = 0;
    for (uint32_t i = 0; i < current_probe->repeats; ++i) {
        for (uint32_t at = 0; at < current_probe->worker_bytes; at += piece, ++started) {
            const uint32_t slot = started % slots;
            if (started >= slots) {
                run.platform->finish_copy(worker, tickets[slot]);
            }
            tickets[slot] =
                run.platform->start_copy(worker, {share_of(worker) + at, 1, piece, piece, Bypass},
                                         worker.scratch + slot * piece, piece);
        }
    }
    if (started > 0) {
        run.platform->finish_copy(worker, tickets[(started - 1) % slots]);
    }
}

/// Deep products of zeros, with few drains.
template <TileFormat Format> void multiply_zeros(Run& run, Worker& worker) {
    constexpr uint32_t depth = ProbeRequest::product_depth;
    constexpr uint32_t rows = ProbeRequest::products / depth;
    Tile* tiles = first_tile_from(worker.scratch);
    auto* constants = reinterpret_cast<TileConstants*>(tiles);
    Tile* operand = tiles + sizeof(TileConstants) / sizeof(Tile);
    __builtin_memset(constants, 0, sizeof(TileConstants) + depth * sizeof(Tile));
    for (uint32_t i = 0; i < current_probe->repeats; ++i) {
        run.platform->multiply_tiles(worker, {.format = Format,
                                              .left = {operand},
                                              .right = {operand},
                                              .sums = operand + depth,
                                              .rows = rows,
                                              .columns = 1,
                                              .depth = depth,
                                              .conversions = constants->conversions});
    }
}

} // namespace

WorkFunction* probe_for(const ProbeRequest& request) {
    current_probe = &request;
    switch (request.kind) {
    case Probe::Packets: return issue_packets;
    case Probe::VtcmLoads: return chase_in_vtcm;
    case Probe::VectorLoads: return load_vectors;
    case Probe::CachedDma: return stream_by_dma<false>;
    case Probe::BypassDma: return stream_by_dma<true>;
    case Probe::HalfProducts: return multiply_zeros<TileFormat::Halves>;
    case Probe::ByteProducts: return multiply_zeros<TileFormat::Bytes>;
    }
    return nullptr;
}

} // namespace hexloom::npu
