#include "host/profile/matmul_timer.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "host/estimate/estimate.h"
#include "host/runtime/failure.h"
#include "host/runtime/submission.h"

namespace hexloom {
namespace {

/// Several times the caches of a phone or a laptop.
constexpr uint64_t most_operand_bytes = uint64_t{144} << 20;
/// For the runs of the largest size. With these, a profile takes under a second.
constexpr double timed_seconds = 0.04;
constexpr double long_run_seconds = 0.01;

// The byte, and what it is as an F32, as an F16, and as a pair of weights in Q4_0.
constexpr uint8_t operand_byte = 0x3C;
constexpr double operand_float = 0x1.787878p-7;
constexpr double operand_half = 0x1.0Fp0;
constexpr double operand_quants = (0x3 - 8) + (0xC - 8);

/// The activations lie on the weights, which are in the first buffer. The results fill the second.
Graph graph_of(const TimedMatmul& matmul, uint64_t operand_bytes) {
    const View activations = contiguous_view(Type::F32, {matmul.columns, matmul.tokens, 1, 1}, 0);
    View weights = contiguous_view(matmul.type, {matmul.columns, matmul.rows, 1, 1}, 1);
    weights.tiled = info(matmul.type).quantised();
    const View results = contiguous_view(Type::F32, {matmul.rows, matmul.tokens, 1, 1}, 2);
    Op op{.name = "a matmul"};
    MatMulOp meaning;
    meaning.activations.source.tensor = op.add(activations, Use::Read);
    std::ranges::copy(activations.shape, meaning.activations.shape);
    meaning.parts[0].weight = op.add(weights, Use::Read);
    meaning.parts[0].output = op.add(results, Use::Write);
    op.meaning = meaning;
    return {.buffer_bytes = {operand_bytes, results.bytes()},
            .values = {{.bytes = activations.bytes()},
                       {.bytes = weights.bytes()},
                       {.bytes = results.bytes(), .buffer = 1}},
            .ops = std::vector(matmul.stages, op)};
}

Result<> check_results(const TimedMatmul& matmul, const Memory& results) {
    const double weight = operand_half * (matmul.type == Type::F16 ? 1 : operand_quants / 2);
    const double right = real(matmul.columns) * weight * operand_float;
    for (size_t at = 0; at < results.size(); at += sizeof(float)) {
        if (const double got = read_as<float>(results.data() + at);
            !(std::abs(got / right - 1) < 0.05)) {
            return error("a timed matmul gave {:g} in place of {:g}", got, right);
        }
    }
    return Done{};
}

double busy_seconds_of(const Plan& plan, const PlanTimes& times) {
    const std::vector<Busy> busy = busy_times(plan, times);
    return busy.empty() ? 0
                        : real(std::ranges::max(busy, {}, &Busy::end).end -
                               std::ranges::min(busy, {}, &Busy::start).start) /
                              1e9;
}

double median_of(std::vector<double> values) {
    std::ranges::sort(values);
    return values[(values.size() - 1) / 2];
}

} // namespace

Result<MatmulTimer> MatmulTimer::in_memory_of(Device& owner) {
    const uint64_t bytes = std::min(most_operand_bytes, owner.machine(0).address_window / 2);
    return MatmulTimer(owner, HEXLOOM_TRY(owner.allocate(bytes)));
}

Result<TimedMatmul> MatmulTimer::time(Device& device, Machine machine, TimedMatmul matmul,
                                      bool briefly) {
    machine.matmul = std::max(machine.matmul, Ceiling::Vector); // whatever MM_SELECT says
    Graph graph = graph_of(matmul, operands_.memory().size());
    const uint64_t read = std::max(graph.values[0].bytes, graph.values[1].bytes);
    if (read > operands_.memory().size()) {
        return error("the address window is too small for a timed matmul");
    }
    if (read > filled_) {
        operands_.fill(filled_, read - filled_, operand_byte);
        filled_ = read;
    }
    Buffer results(HEXLOOM_TRY(owner_->allocate(graph.buffer_bytes[1])));
    Plan plan = HEXLOOM_TRY(make_plan(std::move(graph), machine, {.fusions = 0}));
    const std::unique_ptr<Memory> arena = HEXLOOM_TRY(owner_->allocate(plan.arena_bytes + 1));
    results.fill(0, results.memory().size(), 0);
    const BoundPlan bound{.plan = std::move(plan), .buffers = {&operands_, &results}};
    std::vector<double> calls;
    std::vector<double> busy;
    // The first run maps the buffers, so there are two at least, and the median is the lower.
    for (double total = 0; calls.size() < 2 || (!briefly && total < timed_seconds);
         total += calls.back()) {
        PlanTimes times;
        const std::vector<Submission> batches =
            submissions_of(bound, arena.get(), {}, device.is_npu() ? &times : nullptr);
        const auto start = std::chrono::steady_clock::now();
        if (const Result<Status> status = run_batches(device, batches); !succeeded(status)) {
            return Error{reason_of(status)};
        }
        calls.push_back(
            std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
        busy.push_back(device.is_npu() ? busy_seconds_of(bound.plan, times) : calls.back());
    }
    HEXLOOM_TRY(check_results(matmul, results.memory()));
    matmul.seconds = median_of(calls);
    matmul.busy_seconds = median_of(busy);
    if (const PlannedOp& planned = bound.plan.ops[0]; machine.costs != nullptr) {
        matmul.modelled_seconds =
            matmul.stages * estimate(planned.op, planned.solution, machine, *machine.costs).seconds;
    }
    return matmul;
}

Result<TimedMatmul> MatmulTimer::time_largest(Device& device, const Machine& machine,
                                              TimedMatmul matmul, uint64_t most_rows) {
    for (;; matmul.rows *= 4) {
        const bool is_largest =
            matmul.rows >= most_rows || 4 * matmul.weight_bytes() > operands_.memory().size();
        Result<TimedMatmul> timed = time(device, machine, matmul, !is_largest);
        if (!timed || is_largest || timed->seconds > timed_seconds) {
            return timed;
        }
        if (timed->seconds > long_run_seconds) {
            return time(device, machine, matmul);
        }
    }
}

Result<TimedMatmul> MatmulTimer::time_gemv(Device& device, const Machine& machine) {
    return time_largest(device, machine, {Type::Q4_0, 4096, 256, 1}, 65536);
}

Result<TimedMatmul> MatmulTimer::time_gemm(Device& device, const Machine& machine, Type type) {
    return time_largest(device, machine, {type, 2048, 128, 128}, 8192);
}

} // namespace hexloom
