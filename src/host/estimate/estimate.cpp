#include "host/estimate/estimate.h"

#include <algorithm>

#include "batch/plans/kernels.h"

namespace hexloom {
namespace {

struct Rate {
    KernelCode kernel;
    std::string_view of;
    std::string_view unit;
    Executed each;
};

constexpr Rate fitted_rates[] = {
#include "host/estimate/rates.inc"
};
/// Before v73, kernels convert numbers in software.
constexpr Rate early_rates[] = {
#include "host/estimate/early_rates.inc"
};
static_assert(std::ranges::is_sorted(fitted_rates, {}, &Rate::kernel) &&
              std::ranges::is_sorted(early_rates, {}, &Rate::kernel));

// A host core of today, roughly. They need only tell which of two kernels is faster.
constexpr double host_bytes_a_cycle = 8;
constexpr double host_instructions_a_cycle = 2;

double roof_cycles(const Terms& terms, const Executed& work, const Costs& costs) {
    constexpr double product = 32 * 32 * 32;
    constexpr double dot_product_instruction = 128;
    const double cycles_each = work.wide_products > 0   ? 2 * costs.wide_product_cycles / product
                               : work.byte_products > 0 ? costs.wide_product_cycles / product
                               : work.half_products > 0 ? costs.half_product_cycles / product
                                                        : costs.thread_cycles / costs.vector_units /
                                                              2 / dot_product_instruction;
    return std::max(costs.cycles_to_move(terms.least_bytes(), costs.dma_rate),
                    real(terms.work.multiply_adds) * terms.visible_share * cycles_each);
}

/// The share of an op's bytes that the workers have in hand at once. For that share, moving and
/// computing follow each other.
double share_in_hand(const Terms& terms, const Executed& work) {
    const double share = std::min(1.0, terms.workers / real(terms.work.phases.back())) / terms.runs;
    return terms.most_in_hand == 0
               ? share
               : std::min(share, terms.most_in_hand * terms.workers / (work.direct_bytes + 1));
}

} // namespace

Demand demand_of(const Executed& work, uint32_t workers, const Costs& costs) {
    const double miss_of_a_byte = costs.cycles_to_move(costs.vector_units, costs.load_rate);
    return {.memory = costs.cycles_to_move(work.direct_bytes + work.missed_bytes,
                                           costs.rate_of_queues(workers)) +
                      costs.cycles_to_move(work.cached_bytes, costs.rate_of_queues(workers, false)),
            .issue = costs.cycles_to_issue(work.packets, workers),
            .stalls = (work.packets * costs.thread_cycles + work.missed_bytes * miss_of_a_byte +
                       work.vtcm_scalar_loads * costs.vtcm_scalar_cycles) /
                      workers,
            .matrix = work.half_products * costs.half_product_cycles +
                      work.byte_products * costs.byte_product_cycles +
                      work.wide_products * costs.wide_product_cycles +
                      work.drains * costs.drain_cycles};
}

const char* name_of(Bound bound) {
    constexpr const char* names[] = {"memory", "issue slots", "stalls", "the matrix unit",
                                     "latency"};
    return names[static_cast<size_t>(bound)];
}

Terms terms_of(const Op& op, const Solution& solution, const Machine& machine) {
    Terms terms{.op = op, .work = solution, .workers = real(machine.workers), .serial = true};
    terms.add("start", terms.workers * real(solution.phases.size()), {machine.hvx ? 200.0 : 0});
    terms.serial = false;
    solution.kernel->price(solution, terms);
    return terms;
}

OpEstimate estimate(const Op& op, const Solution& solution, const Machine& machine,
                    const Costs& costs) {
    OpEstimate result;
    Executed serial{};
    Executed streamed{};
    const Terms terms = terms_of(op, solution, machine);
    const auto rates = std::ranges::equal_range(
        costs.version < 73 ? std::span<const Rate>(early_rates) : fitted_rates,
        solution.kernel->code, {}, &Rate::kernel);
    for (const Term& term : terms.list) {
        const auto rate = std::ranges::find_if(
            rates, [&](const Rate& each) { return each.of == term.of && each.unit == term.unit; });
        result.fitted &= rate != rates.end();
        (term.serial ? serial : streamed)
            .add(rate != rates.end() ? rate->each : term.assumed, term.amount);
    }
    const std::vector<uint64_t>& phases = solution.phases;
    const Demand before = demand_of(serial, machine.workers, costs);
    const Demand during = demand_of(
        streamed, static_cast<uint32_t>(std::clamp<uint64_t>(phases.back(), 1, machine.workers)),
        costs);
    const double latency =
        static_cast<double>(phases.size()) * costs.dma_start_nanoseconds * costs.gigahertz;
    const double roof = roof_cycles(terms, streamed, costs);
    const double setup =
        latency + before.cycles() + terms.serial_in_hand * std::min(before.memory, before.issue);
    // A GEMV's queue fills during its own prologue, and before that during earlier ops.
    const double queued = terms.queued_bytes * terms.workers;
    const double slack = during.memory - std::max({during.issue, during.stalls, during.matrix});
    const double early = std::clamp(slack, 0.0, costs.cycles_to_move(queued, costs.dma_rate));
    const double vector = std::max(during.issue, during.stalls);
    const double overlapped = terms.drains_in_turn
                                  ? during.memory + vector + during.matrix - during.cycles()
                                  : std::min(during.memory, std::max(vector, during.matrix));
    const double tail = share_in_hand(terms, streamed) * overlapped;
    const double cycles = setup + during.cycles() + tail - std::min(setup, early);
    const double needs[] = {before.memory + during.memory, before.issue + during.issue,
                            before.stalls + during.stalls, during.matrix, latency};
    result.bound =
        cycles < roof ? Bound::Memory : static_cast<Bound>(std::ranges::max_element(needs) - needs);
    result.seconds = costs.seconds(std::max(cycles, roof));
    result.roof_seconds = costs.seconds(roof);
    result.packets = serial.packets + streamed.packets;
    result.idle_bus_seconds = std::max(0.0, result.seconds - costs.seconds(needs[0]));
    result.head_start_seconds =
        terms.queues_early ? costs.seconds(std::max(0.0, early - setup) + tail) : 0;
    return result;
}

double cycles_of(const Op& op, const Solution& solution, const Machine& machine) {
    if (machine.costs != nullptr) {
        return estimate(op, solution, machine, *machine.costs).seconds / machine.costs->seconds(1);
    }
    double packets = 0;
    for (const Term& term : terms_of(op, solution, machine).list) {
        packets += term.amount * term.assumed.packets;
    }
    return real(solution.bytes_moved) / host_bytes_a_cycle +
           packets * region_alignment / machine.vector_bytes / host_instructions_a_cycle;
}

} // namespace hexloom
