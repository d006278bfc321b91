#include "host/runtime/self_test.h"

#include <cmath>
#include <cstring>

#include "host/kernels/trial.h"
#include "host/runtime/buffer.h"
#include "host/runtime/submission.h"

namespace hexloom {
namespace {

/// Of any kernel's known answer.
constexpr size_t trial_bytes = 1 << 20;

/// The machine with one kernel alone, and no option that would keep it from an op.
Machine with_only(const Kernel& kernel, Machine machine) {
    const Ceiling ceiling = kernel.needs == Unit::HmxBytes ? Ceiling::Integers : Ceiling::Matrix;
    machine.matmul = machine.attention = machine.delta_net = machine.scan = machine.indexer =
        ceiling;
    machine.batch_invariant = false;
    machine.switched_off.set().reset(kernel.number());
    return machine;
}

Result<> compare(const Trial& trial, const uint8_t* buffer) {
    for (const Trial::Expected& result : trial.expected) {
        const auto& [op, view, right, tolerance] = result;
        for (size_t i = 0; i < right.size(); ++i) {
            const double got = trial.element(result, i, buffer);
            if (got != right[i] && !(std::abs(got - right[i]) <= tolerance)) {
                return error("{} gave {:g} in place of {:g} at element {}",
                             trial.graph.ops[op].name, got, right[i], i);
            }
        }
    }
    return Done{};
}

/// False if the kernel takes no op on this device.
Result<bool> try_kernel(const Kernel& kernel, Device& device, Buffer& buffer,
                        const SelfTest& test) {
    Trial trial;
    kernel.known_answer(trial);
    if (trial.bytes.size() > trial_bytes) {
        return error("its known answer needs more than {} bytes", trial_bytes);
    }
    trial.graph.buffer_bytes = {trial_bytes};
    const Result<Plan> plan =
        make_plan(trial.graph, with_only(kernel, device.machine(0)), {.fusions = 0});
    if (!plan) {
        return false;
    }
    if (test.observe) {
        test.observe(*plan);
    }
    HEXLOOM_TRY(run_trial(trial, *plan, device, buffer));
    return true;
}

} // namespace

Result<> run_trial(const Trial& trial, const Plan& plan, Device& device, Buffer& buffer) {
    buffer.fill(0, trial.bytes.size(), 0); // and so forgets the tiles
    std::memcpy(buffer.memory().data(), trial.bytes.data(), trial.bytes.size());
    for (const Op& op : trial.graph.ops) {
        for (const View& view : op.operands) {
            if (const uint64_t at = trial.graph.values[view.value].offset; view.tiled) {
                buffer.write_tiled(at, *Matrices::of(view), &trial.bytes[at]);
            }
        }
    }
    const std::unique_ptr<Memory> arena = HEXLOOM_TRY(device.allocate(plan.arena_bytes + 1));
    const BoundPlan bound{.plan = plan, .buffers = {&buffer}};
    const Status status =
        HEXLOOM_TRY(run_batches(device, submissions_of(bound, arena.get(), {}, nullptr)));
    if (status != Status::Ok) {
        return Error{
            status == Status::BadBatch
                ? "the device refuses a batch; install its library together with the plug-in"
                : "the device gave an error in place of a result"};
    }
    return compare(trial, buffer.memory().data());
}

Error KernelFault::described() const {
    return error("in the kernel {}, {}", kernel->name, symptom);
}

Result<Findings> try_kernels(Device& device, const SelfTest& test) {
    // All trials use the same addresses, so a cache that keeps an earlier one's bytes shows.
    Buffer buffer(HEXLOOM_TRY(device.allocate(trial_bytes)));
    const Machine machine = device.machine(0);
    Findings found;
    for (const Kernel& kernel : kernels()) {
        if (!machine.has(kernel.needs) || (machine.switched_off | test.skipped)[kernel.number()] ||
            kernel.needs != test.only.value_or(kernel.needs)) {
            continue;
        }
        const Result<bool> ran = try_kernel(kernel, device, buffer, test);
        found.tried[kernel.number()] = !ran || *ran;
        if (!ran) {
            found.faults.push_back({&kernel, ran.error().message});
            found.device_is_lost = !device.wait();
        }
        if (found.device_is_lost) {
            break;
        }
    }
    return found;
}

Result<> check_known_answers(Device& device, const SelfTest& test) {
    const Findings found = HEXLOOM_TRY(try_kernels(device, test));
    return found.faults.empty() ? Result<>(Done{}) : found.faults.front().described();
}

} // namespace hexloom
