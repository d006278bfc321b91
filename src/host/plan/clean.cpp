// Where DMA may read past the cache. A batch starts with no dirty line, so that is where no op of
// the plan writes an operand; or, for attention's keys and values, only such ops as can write their
// lines back at once.

#include <algorithm>
#include <map>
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

/// A buffer, and an offset in it.
using Address = std::pair<uint32_t, uint64_t>;

/// The memory that some ops of a plan write.
class DirtyRanges {
public:
    DirtyRanges(const Plan& plan, bool (*exempt)(const PlannedOp&)) : plan_(plan) {
        for (const PlannedOp& planned : plan.ops) {
            for (const View& view : planned.op.operands) {
                if (view.use == Use::Write && !exempt(planned)) {
                    Address& end = ends_[address(view, 0)];
                    end = std::max(end, address(view, view.extent()));
                }
            }
        }
        Address furthest;
        for (auto& [start, end] : ends_) {
            end = furthest = std::max(furthest, end);
        }
    }

    [[nodiscard]] bool spare(const View& view) const {
        const auto after = ends_.lower_bound(address(view, view.extent()));
        return plan_.graph.values[view.value].buffer != plan_.arena() &&
               (after == ends_.begin() || std::prev(after)->second <= address(view, 0));
    }

private:
    [[nodiscard]] Address address(const View& view, uint64_t beyond) const {
        const Value& value = plan_.graph.values[view.value];
        return {value.buffer, value.offset + view.offset + beyond};
    }

    const Plan& plan_;
    /// For each address at which a range starts, the furthest end of any up to there.
    std::map<Address, Address> ends_;
};

} // namespace

void mark_clean_caches(Plan& plan) {
    const DirtyRanges writes(plan, [](const PlannedOp&) { return false; });
    const DirtyRanges lasting_writes(plan, can_write_back);
    bool reads_clean_cache = false;
    for (PlannedOp& planned : plan.ops) {
        const std::vector<View>& views = planned.op.operands;
        const auto is_clean = [&](const MatMulPart& part) {
            return writes.spare(views[part.weight]);
        };
        if (const auto* matmul = std::get_if<MatMulOp>(&planned.op.meaning);
            matmul != nullptr &&
            std::ranges::all_of(std::span(matmul->parts, matmul->part_count), is_clean)) {
            planned.cache_use = CacheUse::Clean;
        }
        if (const auto* attention = std::get_if<AttentionOp>(&planned.op.meaning);
            attention != nullptr && lasting_writes.spare(views[attention->key]) &&
            lasting_writes.spare(views[attention->value])) {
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
