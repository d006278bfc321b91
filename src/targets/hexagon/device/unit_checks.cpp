#include "targets/hexagon/device/unit_checks.h"

#include "device/units/known_answers.h"
#include "targets/hexagon/device/setup.h"
#include "targets/hexagon/device/system.h"
#include "targets/hexagon/protocol/protocol.h"

namespace hexloom::npu {
namespace {

constexpr uint32_t boundary = 256 << 10;
constexpr uint32_t sample_bytes = 2048;

void fail(Run& run, Problem problem) {
    __atomic_store_n(&run.status, static_cast<uint32_t>(problem), __ATOMIC_RELAXED);
}

/// The same worker, with a scratch that begins some bytes before a boundary, if there is room.
Worker before_boundary(Worker worker, uint32_t before, uint32_t bytes) {
    const uint32_t start = address_of(worker.scratch);
    const uint32_t skipped = align_up(start + before, boundary) - before - start;
    if (skipped + bytes <= worker.scratch_bytes) {
        worker.scratch += skipped;
    }
    return worker;
}

bool arrives(const Platform& platform, Worker& worker, const Piece& from, uint8_t* to,
             size_t pitch) {
    // Scalar loads and stores go through an inner cache, of which DMA knows nothing.
    const auto each_row = [&](const auto& visit) {
        for (uint32_t row = 0; row < from.rows; ++row) {
            visit(from.data + row * from.stride, to + row * pitch);
        }
    };
    const bool outward = address_of(to) - address_of(worker.scratch) >= worker.scratch_bytes;
    each_row([&](const uint8_t* /*source*/, uint8_t* row) {
        __builtin_memset(row, 0, from.row_bytes);
        if (outward) {
            platform.sync_cache(row, from.row_bytes);
        }
    });
    platform.finish_copy(worker, platform.start_copy(worker, from, to, pitch));
    bool same = true;
    each_row([&](const uint8_t* source, const uint8_t* row) {
        for (uint32_t i = 0; i < from.row_bytes; ++i) {
            same = same && row[i] == source[i];
        }
    });
    return same;
}

} // namespace

void check_own_queue(Run& run, Worker& worker) {
    const Platform& platform = *run.platform;
    alignas(cache_line_bytes) uint8_t sample[sample_bytes];
    alignas(cache_line_bytes) uint8_t returned[sample_bytes];
    for (uint32_t i = 0; i < sample_bytes; ++i) {
        sample[i] = static_cast<uint8_t>((i + worker.index) % 251 + 1);
    }
    platform.sync_cache(sample, sample_bytes);
    uint8_t* vtcm = worker.scratch;
    constexpr uint32_t wide_pitch = (64 << 10) + 128; // too wide for the older descriptors
    const bool well =
        arrives(platform, worker, {sample, 5, 200, 300}, vtcm, 384) &&
        (worker.scratch_bytes < wide_pitch + 200 ||
         arrives(platform, worker, {sample, 2, 200, 300}, vtcm, wide_pitch)) &&
        arrives(platform, worker, {sample, 1, sample_bytes, sample_bytes}, vtcm, sample_bytes) &&
        arrives(platform, worker, {vtcm, 4, 256, 512}, returned, 384);
    if (!well) {
        fail(run, Problem::WrongCopy);
    }
}

void check_queue_at_boundary(Run& run, Worker& worker) {
    Worker moved = before_boundary(worker, 896, boundary / 2);
    moved.scratch_bytes -= moved.scratch - worker.scratch;
    check_own_queue(run, moved);
}

void check_matrix_unit_at_boundary(Run& run, Worker& worker) {
    const uint32_t depth = worker.scratch_bytes >= trial_scratch(deepest_step) ? deepest_step : 2;
    // One run is as deep as an instruction may be, and the boundary cuts the other in two.
    Worker moved =
        before_boundary(worker, (MatrixPlan::left_at + 1) * matrix_tile_bytes, trial_scratch(2));
    const UnitAnswer whole = try_halves(*run.platform, worker, depth);
    if (whole == UnitAnswer::Zeros) {
        setup.paths.matrix_unit = false;
    } else if (whole == UnitAnswer::Wrong || try_halves(*run.platform, moved, 2) != whole) {
        fail(run, Problem::WrongTileProduct);
    }
}

} // namespace hexloom::npu
