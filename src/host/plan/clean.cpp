// Where DMA may read past the cache. A batch starts with no dirty line, so that is where no op of
// the plan writes an operand; or, for attention's keys and values, only such ops as can write their
// lines back at once.

#include <algorithm>
#include <span>

#include "host/plan/plan.h"

namespace hexloom {
namespace {

/// Writing back takes an instruction for each line, which pays only for the cache rows of a few
/// tokens.
constexpr uint64_t most_written_back_bytes = 64 << 10;

bool can_write_back(const PlannedOp& planned) {
    return planned.solution.written_back_bytes.value_or(UINT64_MAX) <= most_written_back_bytes;
}

/// Whether a view lies outside the arena, and outside what has been written.
bool is_spared(const Plan& plan, const View& view, const RangeSet& written) {
    const BufferRange range = range_of(plan.graph, view);
    RangeSet common;
    written.intersect(range, common);
    return range.buffer != plan.arena() && common.ranges().empty();
}

} // namespace

void mark_clean_caches(Plan& plan) {
    RangeSet writes;
    RangeSet lasting_writes;
    for (const PlannedOp& planned : plan.ops) {
        for (const View& view : planned.op.operands) {
            if (view.use == Use::Write) {
                writes.add(range_of(plan.graph, view));
            }
            if (view.use == Use::Write && !can_write_back(planned)) {
                lasting_writes.add(range_of(plan.graph, view));
            }
        }
    }
    bool reads_clean_cache = false;
    for (PlannedOp& planned : plan.ops) {
        const std::vector<View>& views = planned.op.operands;
        const auto is_clean = [&](const MatMulPart& part) {
            return is_spared(plan, views[part.weight], writes);
        };
        if (const auto* matmul = std::get_if<MatMulOp>(&planned.op.meaning);
            matmul != nullptr &&
            std::ranges::all_of(std::span(matmul->parts, matmul->part_count), is_clean)) {
            planned.cache_use = CacheUse::Clean;
        }
        if (const auto* attention = std::get_if<AttentionOp>(&planned.op.meaning);
            attention != nullptr && is_spared(plan, views[attention->key], lasting_writes) &&
            is_spared(plan, views[attention->value], lasting_writes)) {
            planned.cache_use = CacheUse::Clean;
            reads_clean_cache = true;
        }
    }
    for (PlannedOp& planned : plan.ops) {
        if (reads_clean_cache && can_write_back(planned)) {
            planned.cache_use = CacheUse::WritesBack;
        }
    }
}

} // namespace hexloom
