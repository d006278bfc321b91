#include "recorder.h"

#include "adapter/cpu_nodes.h"
#include "host/trace/describe.h"

namespace hexloom::tools {
namespace {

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
    if (machine_.is_npu()) {
        modelled_.emplace(*machine_.costs);
    }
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
        modelled_->add(plan);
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
        entry["modelled"] = is_modelled ? modelled_->of_op(planned, plan.machine) : Json();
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

Json Recorder::answer(uint64_t buffer_bytes, const SwapCounter& counter) const {
    const uint64_t swaps = counter.swaps(machine_.address_window);
    const bool unbounded = machine_.address_window == UINT64_MAX;
    return {
        {"machine",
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
        {"modelled", machine_.is_npu() && failure_.empty() ? modelled_->summary(swaps) : Json()},
        {"ops", ops_.entries()},
        {"rules_fired", fired_.entries()},
        {"rules_turned_down", turned_down_.entries()},
        {"left_to_cpu", left_to_cpu_.entries()}};
}

} // namespace hexloom::tools
