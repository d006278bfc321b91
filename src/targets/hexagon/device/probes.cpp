#include "targets/hexagon/device/probes.h"

#include "device/units/tiles.h"
#include "targets/hexagon/device/mappings.h"
#include "targets/hexagon/device/system.h"

namespace hexloom::npu {
namespace {

const ProbeRequest* current_probe;

uint8_t* share_of(const Worker& worker) {
    return at_address(current_probe->memory.address + worker.index * current_probe->worker_bytes);
}

uint32_t probe_depth() {
    return larger(smaller(current_probe->depth, ProbeRequest::most_depth), 1U);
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

__attribute__((target("hvxv68,hvx-length128b"))) void store_vectors(Run& /*run*/, Worker& worker) {
    for (uint32_t i = 0; i < current_probe->repeats; ++i) {
        uint8_t* at = share_of(worker);
        __asm__ volatile("v0 = vsplat(%1)\n"
                         "loop0(1f, %1)\n"
                         "1: { vmem(%0++#1) = v0; nop }:endloop0"
                         : "+r"(at)
                         : "r"(current_probe->worker_bytes / 128)
                         : "lc0", "sa0", "v0", "memory");
    }
}

/// Each piece is prefetched while the one before it is loaded.
__attribute__((target("hvxv68,hvx-length128b"))) void load_prefetched(Run& /*run*/,
                                                                      Worker& worker) {
    constexpr uint32_t piece = ProbeRequest::piece_bytes;
    constexpr uint64_t box = uint64_t{128} << 32 | 128 << 16 | piece / 128; // stride, width, rows
    for (uint32_t i = 0; i < current_probe->repeats; ++i) {
        const uint8_t* at = share_of(worker);
        for (uint32_t left = current_probe->worker_bytes; left > 0; left -= piece) {
            if (left > piece) {
                __asm__ volatile("l2fetch(%0, %1)" : : "r"(at + piece), "r"(box));
            }
            __asm__ volatile("loop0(1f, %1)\n"
                             "1: { v0 = vmem(%0++#1); nop }:endloop0"
                             : "+r"(at)
                             : "r"(piece / 128)
                             : "lc0", "sa0", "v0", "memory");
        }
    }
}

/// Chains of single lines. The queue is idle before each.
void start_transfers(Run& run, Worker& worker) {
    const Piece line{share_of(worker), 1, cache_line_bytes, cache_line_bytes};
    for (uint32_t i = 0; i < current_probe->repeats; ++i) {
        CopyTicket last = 0;
        for (uint32_t link = 0; link < probe_depth(); ++link) {
            last = run.platform->start_copy(worker, line, worker.scratch + link * cache_line_bytes,
                                            cache_line_bytes);
        }
        run.platform->finish_copy(worker, last);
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

template <TileFormat Format, uint32_t Results> void multiply_zeros(Run& run, Worker& worker) {
    const uint32_t depth = probe_depth();
    Tile* tiles = first_tile_from(worker.scratch);
    auto* constants = reinterpret_cast<TileConstants*>(tiles);
    Tile* operand = tiles + sizeof(TileConstants) / sizeof(Tile);
    __builtin_memset(constants, 0, sizeof(TileConstants) + depth * sizeof(Tile));
    for (uint32_t i = 0; i < current_probe->repeats; ++i) {
        run.platform->multiply_tiles(worker, {.format = Format,
                                              .left = {operand},
                                              .right = {operand},
                                              .sums = operand + depth,
                                              .rows = Results,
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
    case Probe::HalfProducts: return multiply_zeros<TileFormat::Halves, ProbeRequest::half_results>;
    case Probe::ByteProducts: return multiply_zeros<TileFormat::Bytes, ProbeRequest::byte_results>;
    case Probe::VectorStores: return store_vectors;
    case Probe::PrefetchedLoads: return load_prefetched;
    case Probe::DmaStarts: return start_transfers;
    default: return nullptr;
    }
}

Problem probe_system(ProbeRequest& request, const Resources& resources) {
    for (uint32_t i = 0; i < request.repeats; ++i) {
        switch (request.kind) {
        case Probe::SystemCalls: qurt_futex_wake(&request, 1); break;
        case Probe::Flushes: meet_host(); break;
        case Probe::Swaps:
            unmap_buffer(request.memory.descriptor);
            if (!map_buffers(&request.memory, 1)) {
                return Problem::CannotMap;
            }
            break;
        case Probe::MatrixLocks:
            if (!resources.lock_matrix_unit()) {
                return Problem::NoMatrixUnit;
            }
            resources.unlock_matrix_unit();
            break;
        default: return Problem::OtherVersion;
        }
    }
    return Problem::None;
}

} // namespace hexloom::npu
