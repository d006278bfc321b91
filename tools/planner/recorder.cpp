#include "recorder.h"

#include "adapter/cpu_nodes.h"
#include "host/estimate/estimate.h"
#include "host/trace/describe.h"

namespace hexloom::tools {
namespace {

/// One comment is the source of the 40 cycles, so results are given for this latency too.
constexpr double quick_load_cycles = 10;

Json modelled_op(const PlannedOp& planned, const Machine& machine) {
    const OpEstimate op = estimate(planned.op, planned.solution, machine, *machine.costs);
    Json terms = Json::object();
    Json assumed = Json::object();
    for (const Term& term : terms_of(planned.op, planned.solution, machine).list) {
        const std::string name =
            text("{}/{}/{}", planned.solution.kernel->name, term.of, term.unit);
        terms[name] = terms.value(name, 0.0) + term.amount;
        assumed[name] = term.assumed.packets;
    }
    return {{"seconds", op.seconds},
            {"bound", name_of(op.bound)},
            {"share_of_roof", op.roof_seconds / op.seconds},
            {"packets", op.packets},
            {"fitted", op.fitted},
            {"terms", terms},
            {"assumed_packets", assumed}};
}

/// llama.cpp's names differ from layer to layer only in their numbers.
std::string without_numbers(std::string words) {
    std::erase_if(words, [](char c) { return c >= '0' && c <= '9'; });
    return words;
}

} // namespace

void Tally::add(const std::string& likeness, Json entry) {
    const auto [found, is_new] = positions_.try_emplace(likeness, entries_.size());
    if (is_new) {
        entry["count"] = 0;
        entries_.push_back(std::move(entry));
    }
    Json& count = entries_[found->second]["count"];
    count = count.get<uint64_t>() + 1;
}

Recorder::Recorder(const ggml_cgraph& slice, const SharedDevice& device)
    : machine_(device.device->machine(0)) {
    for (const char* name :
         {"nodes", "ops", "stages", "batches", "slices", "bytes_moved", "multiply_adds"}) {
        totals_[name] = 0;
    }
    for (const ggml::CpuNode& entry : ggml::left_to_cpu(slice, device)) {
        const char* op = ggml_op_desc(entry.node);
        left_to_cpu_.add(op + entry.reason, {{"op", op},
                                             {"result", entry.node->name},
                                             {"reason", entry.reason},
                                             {"refused", entry.refused}});
    }
}

void Recorder::add(const Plan& plan) {
    const bool is_modelled = plan.machine.is_npu();
    if (is_modelled) {
        const Costs& costs = *plan.machine.costs;
        Costs quick = costs;
        quick.vtcm_scalar_cycles.value = quick_load_cycles;
        seconds_ += modelled_seconds(plan, costs);
        seconds_with_quick_loads_ += modelled_seconds(plan, quick);
        for (const PlannedOp& planned : plan.ops) {
            roof_seconds_ +=
                estimate(planned.op, planned.solution, plan.machine, costs).roof_seconds;
        }
    }
    const uint64_t earlier_multiply_adds = totals_["multiply_adds"];
    for (const PlannedOp& planned : plan.ops) {
        const Solution& solution = planned.solution;
        Json entry = {{"op", planned.op.name},
                      {"operands", describe_operands(planned.op)},
                      {"kernel", solution.kernel->name},
                      {"tiling", describe_tiling(solution)},
                      {"scratch_bytes", solution.scratch.bytes()},
                      {"spills", planned.spills},
                      {"bytes_moved", bytes_touched(planned)},
                      {"multiply_adds", solution.multiply_adds}};
        entry["modelled"] = is_modelled ? modelled_op(planned, plan.machine) : Json();
        const std::string likeness = entry.dump();
        entry["result"] = result_name(plan.graph, planned.op);
        ops_.add(likeness, std::move(entry));
        totals_["nodes"] += planned.op.nodes;
        totals_["bytes_moved"] += bytes_touched(planned);
        totals_["multiply_adds"] += solution.multiply_adds;
    }
    for (const Attempt& attempt : plan.attempts) {
        if (attempt.reason.empty()) {
            fired_.add(attempt.rule, {{"rule", attempt.rule}});
        } else {
            turned_down_.add(
                text("{} {} {}", attempt.rule, attempt.ops, without_numbers(attempt.reason)),
                {{"rule", attempt.rule}, {"ops", attempt.ops}, {"reason", attempt.reason}});
        }
    }
    if (const std::optional<Forecast>& its = plan.forecast) {
        Forecast& sum = forecast_ ? *forecast_ : forecast_.emplace(Forecast{0, 0});
        sum.npu_seconds += its->npu_seconds;
        sum.host_seconds += its->host_seconds;
        chosen_seconds_ += its->takes_npu ? its->npu_seconds : its->host_seconds;
        if (const uint64_t own = totals_["multiply_adds"] - earlier_multiply_adds;
            own >= most_multiply_adds_) {
            most_multiply_adds_ = own;
            machine_ = plan.machine;
        }
    }
    totals_["ops"] += plan.ops.size();
    totals_["stages"] += plan.stages;
    totals_["batches"] += plan.batches.size();
    totals_["slices"] += plan.ops.empty() ? 0 : 1;
    arena_bytes_ = std::max(arena_bytes_, plan.arena_bytes);
}

Json Recorder::modelled(uint64_t swaps) const {
    const double swapping = real(swaps) * machine_.costs->swap_microseconds / 1e6;
    Json table = Json::object();
    for (const auto& [name, member] : named_costs) {
        const Cost& cost = machine_.costs->*member;
        table[name] = {{"value", cost.value},
                       {"assumed", cost.assumed()},
                       {"source", cost_sources[static_cast<size_t>(cost.source)]}};
    }
    return {{"seconds", seconds_ + swapping},
            {"seconds_at_10_cycles", seconds_with_quick_loads_ + swapping},
            {"roof_seconds", roof_seconds_},
            {"costs", table}};
}

Json Recorder::answer(uint64_t buffer_bytes, const SwapCounter& counter) const {
    const uint64_t swaps = counter.swaps(machine_.address_window);
    const bool unbounded = machine_.address_window == UINT64_MAX;
    return {{"machine",
             {{"workers", machine_.workers},
              {"vector_bytes", machine_.vector_bytes},
              {"worker_scratch_bytes", machine_.worker_scratch()},
              {"dma", machine_.dma},
              {"matrix_unit", machine_.has_matrix_unit()}}},
            {"memory",
             {{"buffer_bytes", buffer_bytes},
              {"arena_bytes", arena_bytes_},
              {"address_window", unbounded ? Json() : Json(machine_.address_window)},
              {"fits", buffer_bytes + arena_bytes_ <= machine_.address_window},
              {"swaps", swaps}}},
            {"failure", failure_.empty() ? Json() : Json(failure_)},
            {"totals", totals_},
            {"engine", machine_.is_npu() ? "npu" : "host"},
            // An infinite time becomes null.
            {"forecast", forecast_ ? Json{{"npu_seconds", forecast_->npu_seconds},
                                          {"host_seconds", forecast_->host_seconds},
                                          {"seconds", chosen_seconds_}}
                                   : Json()},
            {"modelled", machine_.is_npu() && failure_.empty() ? modelled(swaps) : Json()},
            {"ops", ops_.entries()},
            {"rules_fired", fired_.entries()},
            {"rules_turned_down", turned_down_.entries()},
            {"left_to_cpu", left_to_cpu_.entries()}};
}

} // namespace hexloom::tools
