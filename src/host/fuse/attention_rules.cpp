// llama.cpp rotates queries and results around a quantised cache. The matrix unit does that in a
// few products, where a row op takes 15 packets for each vector.

#include "batch/plans/kernels.h"
#include "host/fuse/rules.h"
#include "host/solve/solve.h"

namespace hexloom {
namespace {

/// The run of an op that is only a Hadamard transform between contiguous F32 values, or zero.
uint32_t rotation_of(const Op& op) {
    const auto is_plain = [](const View& view) {
        return view.type == Type::F32 && view.contiguous();
    };
    return is_one_step(op, StepOp::Hadamard) && is_plain(source_of(op)) && is_plain(sink_of(op))
               ? static_cast<uint32_t>(last_step(op).a)
               : 0;
}

/// Moves a view from one side of a transform to the other. False unless it is whole runs of `from`.
bool move_across(View& view, const View& from, const View& to, uint32_t run) {
    uint64_t edges = (view.offset - from.offset) | view.shape[0] * sizeof(float);
    for (size_t axis = 1; axis < 4; ++axis) {
        edges |= view.shape[axis] > 1 ? view.stride[axis] : 0;
    }
    const bool fits = view.value == from.value && view.offset >= from.offset &&
                      view.offset + view.extent() <= from.offset + from.extent() &&
                      edges % (run * sizeof(float)) == 0;
    view.value = to.value;
    view.offset += to.offset - from.offset;
    return fits;
}

} // namespace

std::vector<Rewrite> attention_rotations(const Fusing& fusing, OpId anchor) {
    const Op& op = fusing.op(anchor);
    std::vector<Rewrite> rewrites;
    if (!op.is<AttentionOp>()) {
        return rewrites;
    }
    const auto& params = op.as<AttentionOp>();
    const View& output = op.operands[params.output];
    for (const OpId id : readers_of(fusing, anchor, output)) {
        const Op& rows = fusing.op(id);
        Op fused = op;
        const uint32_t run = fused.as<AttentionOp>().output_rotation = rotation_of(rows);
        if (run != 0 && params.output_rotation == 0 && handed_over(op, source_of(rows)) &&
            move_across(fused.operands[params.output], source_of(rows), sink_of(rows), run)) {
            rewrites.push_back({{anchor, id}, std::move(fused)});
        }
    }
    // Second, since the fused op may move to an earlier place, which the sweep has passed.
    if (const std::optional<OpId> id = fusing.producer(anchor, op.operands[params.query]);
        id && params.query_rotation == 0) {
        const Op& rows = fusing.op(*id);
        Op fused = op;
        const uint32_t run = fused.as<AttentionOp>().query_rotation = rotation_of(rows);
        if (run != 0 &&
            move_across(fused.operands[params.query], sink_of(rows), source_of(rows), run)) {
            rewrites.push_back({{*id, anchor}, std::move(fused)});
        }
    }
    // Only one kernel rotates, and it is not worth that where another is faster.
    if (!rewrites.empty()) {
        const Result<Solution> apart = solve(op, fusing.machine());
        if (!apart || apart->kernel->code != code_of<PrefillHmxSharedKernel>) {
            rewrites.clear();
        }
    }
    return rewrites;
}

} // namespace hexloom
