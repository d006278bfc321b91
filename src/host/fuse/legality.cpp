// The one proof that a rewrite keeps the graph's meaning. Rules check that their new op computes
// the same numbers from the same views; everything about memory and order is here.

#include <algorithm>

#include "host/fuse/fuse.h"

namespace hexloom {
namespace {

bool is_member(const Rewrite& rewrite, OpId id) {
    return std::ranges::binary_search(rewrite.members, id);
}

/// How many of an op's operands read bytes of this very value.
ptrdiff_t reads_of(const Graph& graph, const Op& op, const View& written) {
    return std::ranges::count_if(op.operands, [&](const View& view) {
        return view.use == Use::Read && view.value == written.value && graph.overlap(view, written);
    });
}

/// What a member wrote and the fused op does not must be of no interest to anyone else.
Result<> check_lost(const Fusing& fusing, const Rewrite& rewrite, const View& lost) {
    const Value& value = fusing.graph().values[lost.value];
    if (!value.is_private) {
        return error("'{}' is read outside the graph", value.name);
    }
    for (const OpId reader : fusing.readers(lost.value)) {
        if (!is_member(rewrite, reader) && reads_of(fusing.graph(), fusing.op(reader), lost) > 0) {
            return error("'{}' has another reader", value.name);
        }
    }
    return Done{};
}

/// The fused op sees memory as it was before any member ran. So of the reads of what a member
/// writes, only those that came before the write may remain.
Result<> check_write(const Fusing& fusing, const Rewrite& rewrite, OpId writer,
                     const View& written) {
    const Graph& graph = fusing.graph();
    const bool kept = std::ranges::any_of(rewrite.fused.operands, [&](const View& view) {
        return view.use == Use::Write && view.value == written.value &&
               view.offset == written.offset && view.extent() == written.extent() &&
               view.bytes() == written.bytes();
    });
    ptrdiff_t earlier_reads = 0;
    for (const OpId member : rewrite.members) {
        earlier_reads += kept && member <= writer ? reads_of(graph, fusing.op(member), written) : 0;
    }
    if (reads_of(graph, rewrite.fused, written) > earlier_reads) {
        return error("'{}' is still read by the fused op", graph.values[written.value].name);
    }
    return kept ? Done{} : check_lost(fusing, rewrite, written);
}

/// A recurrence reads each row of a state before it writes that row of any snapshot. So with one
/// sequence, its snapshots may go to any places of the cache that its state comes from.
bool updates_its_cache(const Op& op, size_t output, size_t input) {
    if (!op.is<RecurrenceOp>() || output != op.as<RecurrenceOp>().snapshots ||
        input != op.as<RecurrenceOp>().state) {
        return false;
    }
    const View& snapshots = op.operands[output];
    const View& cache = op.operands[input];
    const uint64_t place = cache.bytes() / cache.shape[3];
    return snapshots.shape[2] == 1 && snapshots.value == cache.value && cache.contiguous() &&
           snapshots.offset % place == cache.offset % place &&
           (snapshots.shape[3] == 1 || snapshots.stride[3] % place == 0);
}

/// The fused op reads while it writes, so an output must not lie on anything else that it uses.
Result<> check_overlap(const Graph& graph, const Op& fused) {
    const std::vector<View>& views = fused.operands;
    for (size_t output = 0; output < views.size(); ++output) {
        for (size_t other = 0; views[output].use == Use::Write && other < views.size(); ++other) {
            if (other == output || !graph.overlap(views[output], views[other]) ||
                updates_its_cache(fused, output, other)) {
                continue;
            }
            if (!graph.coincide(views[output], views[other]) ||
                !fused.may_run_in_place(static_cast<Operand>(output),
                                        static_cast<Operand>(other))) {
                return error("'{}' lies on top of '{}'", graph.values[views[output].value].name,
                             graph.values[views[other].value].name);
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

Result<OpId> check_legality(const Fusing& fusing, const Rewrite& rewrite) {
    const OpId first = rewrite.members.front();
    const OpId last = rewrite.members.back();
    if (last - first > 2 * lookahead) {
        return error("the ops are too far apart");
    }
    for (const OpId member : rewrite.members) {
        for (const View& view : fusing.op(member).operands) {
            HEXLOOM_TRY(view.use == Use::Write ? check_write(fusing, rewrite, member, view)
                                               : Done{});
        }
    }
    HEXLOOM_TRY(check_overlap(fusing.graph(), rewrite.fused));
    for (const OpId place : {first, last}) {
        if (can_gather_at(fusing, rewrite, place)) {
            return place;
        }
    }
    return error("an op between them reads or writes the same memory");
}

} // namespace hexloom
