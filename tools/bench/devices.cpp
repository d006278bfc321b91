// What `hexloom bench` measures on a device with no model.

#include <algorithm>
#include <chrono>

#include "bench/bench.h"
#include "host/kernels/row_programs.h"
#include "host/runtime/buffer.h"
#include "host/runtime/self_test.h"
#include "host/runtime/submission.h"
#include "targets/hexagon/host/measure.h"

namespace hexloom::tools {
namespace {

struct Product {
    uint64_t columns;
    uint64_t rows;
    uint64_t tokens;

    [[nodiscard]] uint64_t weight_bytes() const { return row_bytes(Type::Q4_0, columns) * rows; }
};

/// A Q4_0 matmul of random numbers. Its result is not checked: the self-test does that.
Trial trial_of(const Product& product) {
    Trial trial;
    auto& matmul = trial.begin<MatMulOp>("a matmul");
    matmul.activations = rows_of(trial.random({product.columns, product.tokens, 1, 1}));
    matmul.parts[0].output =
        trial.place(Type::F32, {product.rows, product.tokens, 1, 1}, Use::Write);
    const Operand weight = matmul.parts[0].weight =
        trial.place(Type::Q4_0, {product.columns, product.rows, 1, 1}, Use::Read);
    trial.view(weight).tiled = true;
    const std::span bytes(trial.data(weight), product.weight_bytes());
    std::ranges::generate(bytes,
                          [byte = 0U]() mutable { return static_cast<uint8_t>(byte += 73); });
    for (size_t at = 0; at < bytes.size(); at += info(Type::Q4_0).bytes) {
        write_as(&bytes[at], uint16_t{0x2400}); // the scale: 1/64 in F16
    }
    trial.graph.buffer_bytes = {trial.bytes.size()};
    return trial;
}

/// The median of as many runs as a fifth of a second holds.
Result<double> seconds_for(Device& device, const Product& product) {
    const Trial trial = trial_of(product);
    Result<std::unique_ptr<Memory>> memory = device.allocate(trial.bytes.size());
    if (!memory) {
        return memory.error();
    }
    Buffer buffer(std::move(*memory));
    load_trial(trial, buffer);
    const Result<Plan> plan = make_plan(trial.graph, device.machine(0), {.fusions = 0});
    if (!plan) {
        return plan.error();
    }
    const Result<std::unique_ptr<Memory>> arena = device.allocate(plan->arena_bytes + 1);
    if (!arena) {
        return arena.error();
    }
    const BoundPlan bound{.plan = *plan, .buffers = {&buffer}};
    const std::vector<Submission> batches = submissions_of(bound, arena->get(), {}, nullptr);
    std::vector<double> times;
    for (double total = 0; total < 0.2; total += times.back()) {
        const auto start = std::chrono::steady_clock::now();
        if (const Result<Status> status = run_batches(device, batches); !succeeded(status)) {
            return status ? error("the device refuses a batch") : status.error();
        }
        times.push_back(
            std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    std::ranges::sort(times);
    return times[(times.size() - 1) / 2];
}

/// Lets the weights grow towards `most_rows`, while the device is fast enough and has room.
Result<double> seconds_for_largest(Device& device, Product& product, uint64_t most_rows) {
    Result<double> seconds = seconds_for(device, product);
    while (seconds && *seconds < 0.05 && product.rows < most_rows) {
        const Product larger{product.columns, product.rows * 4, product.tokens};
        const Result<double> next = seconds_for(device, larger);
        if (!next) {
            break;
        }
        product = larger;
        seconds = next;
    }
    return seconds;
}

} // namespace

Result<BenchJson> measure_kernels(Device& device) {
    show_progress(device.target + ": a call, a GEMV and a GEMM");
    Product gemv{4096, 64, 1}; // it ends at 144 MiB, beyond the caches
    Product gemm{1024, 32, 128};
    const Result<double> times[] = {seconds_for(device, {32, 32, 1}),
                                    seconds_for_largest(device, gemv, 65536),
                                    seconds_for_largest(device, gemm, 8192)};
    for (const Result<double>& seconds : times) {
        if (!seconds) {
            return seconds.error();
        }
    }
    const auto multiply_adds = static_cast<double>(gemm.columns * gemm.rows * gemm.tokens);
    return BenchJson{
        {"call_microseconds", *times[0] * 1e6},
        {"gemv_gigabytes_per_second", static_cast<double>(gemv.weight_bytes()) / *times[1] / 1e9},
        {"gemv_weight_bytes", gemv.weight_bytes()},
        {"gemm_giga_ops_per_second", 2 * multiply_adds / *times[2] / 1e9},
        {"gemm_weight_bytes", gemm.weight_bytes()}};
}

Result<BenchJson> measure_constants(Device& device) {
    const Result<npu::Measurements> all = npu::measure(device, [&](const char* meaning) {
        show_progress(text("{}: {}", device.target, meaning));
    });
    if (!all) {
        return all.error();
    }
    BenchJson rows = BenchJson::array();
    for (const npu::Measurement& row : all->rows) {
        const Cost& cost = device.machine(0).costs->*row.member;
        rows.push_back({{"name", row.name},
                        {"meaning", row.meaning},
                        {"unit", row.unit},
                        {"measured", row.value},
                        {"table", cost.value},
                        {"table_is_assumed", cost.assumed()}});
    }
    return BenchJson{{"version", all->version}, {"rows", rows}};
}

} // namespace hexloom::tools
