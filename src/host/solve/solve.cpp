#include "host/solve/solve.h"

#include <algorithm>
#include <tuple>

#include "host/estimate/estimate.h"

namespace hexloom {
namespace {

Result<> check_operand(const Op& op, const View& view, const Machine& machine) {
    if (view.elements() == 0) {
        return error("an operand is empty");
    }
    if (view.shape[0] > max_extent || view.rows() > max_extent) {
        return error("a tensor has more than {} rows or columns", max_extent);
    }
    if (view.extent() > machine.address_window) {
        return error("a tensor of {} bytes is larger than the address window", view.extent());
    }
    if (view.extent() > machine.max_buffer_bytes) {
        return error("a tensor of {} bytes is larger than a buffer of this device may be",
                     view.extent());
    }
    const uint64_t alignment = info(view.type).quantised() ? 1 : info(view.type).bytes;
    const auto& [s0, s1, s2, s3] = view.stride;
    if ((view.offset | s0 | s1 | s2 | s3) % alignment != 0) {
        return error("a view is not aligned to its elements");
    }
    if (info(view.type).entries > 0 && view.codebook == nullptr) {
        return error("this ggml's {} has a codebook of another form", info(view.type).name);
    }
    if (is_expanded(view.type) && !op.is<MatMulOp>() && !op.is<RowsOp>() && !op.is<MoveOp>()) {
        return error("it cannot read {}", info(view.type).name);
    }
    return Done{};
}

Result<> check(const Op& op, const Machine& machine) {
    if (op.operands.size() > 200) {
        return error("it has too many operands");
    }
    for (const View& view : op.operands) {
        HEXLOOM_TRY(view.use == Use::None ? Done{} : check_operand(op, view, machine));
    }
    return check_op(op, machine);
}

Result<Solution> solve_with(const Kernel& kernel, const Op& op, const Machine& machine) {
    Solution solution = HEXLOOM_TRY(kernel.solve(op, machine));
    if (!solution.scratch.may_spill() && !solution.scratch.fits(machine)) {
        return error("its tiles do not fit the scratchpad");
    }
    if (machine.cores > 1) { // each has its own, in cache lines of its own
        solution.workspace_bytes = align_up(solution.workspace_bytes, region_alignment);
    }
    if (std::ranges::max(solution.phases) > max_extent || solution.scratch.bytes() > max_extent ||
        solution.workspace_bytes > UINT32_MAX || solution.counters > max_batch_counters) {
        return error("it needs more tasks or working memory than a command can describe");
    }
    solution.bytes_moved += 2 * solution.workspace_bytes;
    for (const View& view : op.operands) {
        solution.bytes_moved += view.use == Use::None ? 0 : view.stored_bytes();
    }
    return solution;
}

/// The machine for which kernels are compared. Where they round differently, results must not
/// depend on the workers or the cores, and so neither may the choice.
Machine for_choosing(Machine machine) {
    if (!machine.same_sums) {
        machine.workers = machine.costs->vector_units;
        machine.scratch_bytes /= machine.cores;
        machine.cores = 1;
    }
    return machine;
}

Result<Solution> cheapest(const Op& op, const Machine& machine) {
    HEXLOOM_TRY(check(op, machine));
    const Machine typical = for_choosing(machine);
    std::vector<Solution> offers;
    Error refusal;
    const bool has_halves =
        std::ranges::any_of(op.operands, [](const View& view) { return bool{view.factors}; });
    for (const Kernel& kernel : kernels()) {
        if (kernel.op != op.meaning.index() || !machine.has(kernel.needs) ||
            machine.is_switched_off(kernel.code) || (has_halves && !kernel.takes_halves)) {
            continue;
        }
        if (Result<Solution> offer = solve_with(kernel, op, typical)) {
            offer->typical_cycles = cycles_of(op, *offer, typical);
            offers.push_back(std::move(*offer));
        } else if (refusal.message.empty()) {
            refusal = offer.error();
        }
    }
    // An option that allows int8 asks for it in place of halves.
    const bool in_bytes = std::ranges::any_of(offers, [](const Solution& offer) {
        return offer.kernel->needs == Unit::HmxBytes && !offer.kernel->needs_no_option;
    });
    const auto rank = [&](const Solution& offer) {
        return std::tuple(!machine.preferred[offer.kernel->number()],
                          in_bytes && offer.kernel->needs == Unit::HmxHalves, offer.typical_cycles);
    };
    while (!offers.empty()) {
        const auto best = std::ranges::min_element(offers, {}, rank);
        if (typical.workers == machine.workers && machine.cores == typical.cores) {
            return std::move(*best);
        }
        Result<Solution> own = solve_with(*best->kernel, op, machine);
        if (own) {
            own->typical_cycles = best->typical_cycles;
            return own;
        }
        refusal = own.error();
        offers.erase(best);
    }
    return refusal.message.empty() ? error("each kernel that could run it is switched off")
                                   : refusal;
}

} // namespace

Result<Solution> solve(const Op& op, const Machine& machine) {
    return cheapest(op, machine).reworded("{}: {}", op.name);
}

std::string describe_tiling(const Solution& solution) {
    std::string tasks =
        joined(solution.phases, " then ", [](uint64_t count) { return std::to_string(count); });
    tasks += tasks == "1" ? " task" : " tasks";
    const auto& [tokens, columns, keys] = solution.task;
    return tasks + (tokens > 0 ? text(" of {} x {} outputs", tokens, columns) : "") +
           (keys > 0 ? text(", keys in blocks of {}", keys) : "");
}

} // namespace hexloom
