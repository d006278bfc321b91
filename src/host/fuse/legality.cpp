// The one proof that a rewrite keeps the graph's meaning. Rules check that their new op computes
// the same numbers from the same views; everything about memory and order is here.

#include <algorithm>

#include "batch/matmul.h"
#include "host/fuse/fuse.h"

namespace hexloom {
namespace {

bool is_member(const Rewrite& rewrite, OpId id) {
    return std::ranges::binary_search(rewrite.members, id);
}

/// What a member wrote and the fused op does not must be of no interest to anyone else.
Result<> check_lost_values(const Fusing& fusing, const Rewrite& rewrite) {
    const auto outside = [&](OpId id) { return !is_member(rewrite, id); };
    for (const OpId member : rewrite.members) {
        for (const View& lost : fusing.op(member).operands) {
            const auto keeps = [&](const View& view) {
                return view.use == Use::Write && view.value == lost.value &&
                       view.offset == lost.offset && view.extent() == lost.extent();
            };
            if (lost.use != Use::Write || std::ranges::any_of(rewrite.fused.operands, keeps)) {
                continue;
            }
            const Value& value = fusing.graph().values[lost.value];
            if (!value.is_private) {
                return error("'", value.name, "' is read outside the graph");
            }
            const auto reads_it = [&](const View& view) {
                return view.use == Use::Read && fusing.graph().overlap(view, lost);
            };
            for (const OpId reader : fusing.readers(lost.value)) {
                if (outside(reader) && std::ranges::any_of(fusing.op(reader).operands, reads_it)) {
                    return error("'", value.name, "' has another reader");
                }
            }
            if (std::ranges::any_of(rewrite.fused.operands, reads_it)) {
                return error("'", value.name, "' is still read by the fused op");
            }
        }
    }
    return Done{};
}

/// The fused op reads while it writes, so an output must not lie on anything else that it uses.
Result<> check_overlap(const Graph& graph, const Op& fused) {
    const std::vector<View>& views = fused.operands;
    for (size_t output = 0; output < views.size(); ++output) {
        for (size_t other = 0; views[output].use == Use::Write && other < views.size(); ++other) {
            if (other == output || !graph.overlap(views[output], views[other])) {
                continue;
            }
            if (views[other].use == Use::Write || !graph.coincide(views[output], views[other]) ||
                !may_run_in_place(fused, static_cast<Operand>(output),
                                  static_cast<Operand>(other))) {
                return error("'", graph.values[views[output].value].name, "' lies on top of '",
                             graph.values[views[other].value].name, "'");
            }
        }
    }
    return Done{};
}

/// Whether every member can move to `place`, past the other ops on its way.
bool can_gather_at(const Fusing& fusing, const Rewrite& rewrite, OpId place) {
    for (const OpId member : rewrite.members) {
        for (OpId id = std::min(member, place); id < std::max(member, place); ++id) {
            if (!is_member(rewrite, id) &&
                fusing.graph().conflict(fusing.op(member), fusing.op(id))) {
                return false;
            }
        }
    }
    return true;
}

} // namespace

bool may_run_in_place(const Op& op, Operand output, Operand input) {
    const auto is_its_operand = [&](const Step& step) {
        return is_binary(step.op) && step.operand == input;
    };
    if (op.code == OpCode::Rows) {
        const auto& params = op.params.as<RowsParams>();
        const RowProgram& program = params.program;
        return params.sink.index == no_operand &&
               ((input == program.source.tensor && program.source.index == no_operand) ||
                std::ranges::any_of(program.steps, is_its_operand));
    }
    if (op.code == OpCode::MatMul) {
        return std::ranges::any_of(op.params.as<MatMulParams>().parts, [&](const MatMulPart& part) {
            return part.output == output && std::ranges::any_of(part.epilogue, is_its_operand);
        });
    }
    return false;
}

Result<OpId> check_legality(const Fusing& fusing, const Rewrite& rewrite) {
    const OpId first = rewrite.members.front();
    const OpId last = rewrite.members.back();
    if (last - first > 2 * lookahead) {
        return error("the ops are too far apart");
    }
    if (const Result<> fine = check_lost_values(fusing, rewrite); !fine) {
        return fine.error();
    }
    if (const Result<> fine = check_overlap(fusing.graph(), rewrite.fused); !fine) {
        return fine.error();
    }
    for (const OpId place : {first, last}) {
        if (can_gather_at(fusing, rewrite, place)) {
            return place;
        }
    }
    return error("an op between them reads or writes the same memory");
}

} // namespace hexloom
