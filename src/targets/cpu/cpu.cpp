#include "targets/cpu/cpu.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "diagnostics/log.h"
#include "host/runtime/self_test.h"
#include "os/processor.h"
#include "os/read_streams.h"
#include "targets/cpu/amx_batches.h"
#include "targets/cpu/host_device.h"
#include "targets/cpu/host_memory.h"

namespace hexloom {
namespace {

/// Whether a set gives the known answers on a unit. The first call finds out, and warns if not.
bool is_sound(const InstructionSet& set, Unit unit);

class CpuDevice : public HostDevice {
public:
    CpuDevice(const Options& options, const InstructionSet& set)
        : HostDevice(options, set.work), set_(set),
          has_amx_(set.enable_amx != nullptr && options.matrix_unit.value_or(true) &&
                   options.matmul >= Ceiling::Matrix) {}

    [[nodiscard]] std::string description() const override {
        return text("Hexloom on the host's vector units ({}){}", set_.name,
                    has_amx_ ? " and AMX" : "");
    }

    [[nodiscard]] Machine machine(uint32_t threads) const override {
        const uint32_t workers = workers_for(threads);
        Machine machine = options_.applied_to({.vector_bytes = set_.vector_bytes,
                                               .workers = workers,
                                               .scratch_bytes = workers * os::core_cache_bytes});
        // It changes no bit of a result, so the options for HMX's accuracy do not apply.
        machine.amx = has_amx_;
        machine.read_streams = read_streams_;
        return machine;
    }

    Result<std::unique_ptr<Memory>> allocate(size_t bytes) override {
        return HostMemory::allocate(bytes);
    }

    void submit(const Submission& submission) override {
        const bool asks = has_amx_ && !is_amx_ready_ && uses_amx(submission.batch);
        if (asks && !is_sound(set_, Unit::Amx)) {
            const std::vector<uint8_t> batch = without_amx(submission.batch);
            Submission instead = submission;
            instead.batch = batch;
            HostDevice::submit(instead);
            return;
        }
        is_amx_ready_ = is_amx_ready_ || asks;
        HostDevice::submit(submission);
    }

private:
    void equip(std::span<Worker> workers, const Machine& machine) override {
        // In a huge page, a scratch is spread evenly over the sets of the cache.
        const size_t bytes = align_up(machine.scratch_bytes, os::huge_page_bytes);
        if (!scratch_ || scratch_->size() < bytes) {
            Result<std::unique_ptr<Memory>> memory = allocate(bytes);
            if (!memory) {
                throw std::bad_alloc();
            }
            scratch_ = std::move(*memory);
        }
        for (Worker& worker : workers) {
            worker.scratch = scratch_->data() + worker.index * machine.worker_scratch();
        }
    }

    InstructionSet set_;
    bool has_amx_;
    bool is_amx_ready_ = false;
    uint32_t read_streams_ =
        options_.read_streams != 0 ? options_.read_streams : os::best_read_streams();
    std::unique_ptr<Memory> scratch_;
};

/// The device on which a set is checked.
class CandidateDevice final : public CpuDevice {
public:
    using CpuDevice::CpuDevice;

    /// It throws, since a lack of memory is no verdict on the set.
    Result<std::unique_ptr<Memory>> allocate(size_t bytes) override {
        Result<std::unique_ptr<Memory>> memory = CpuDevice::allocate(bytes);
        if (!memory) {
            throw std::bad_alloc();
        }
        return memory;
    }

    // NOLINTNEXTLINE(bugprone-parent-virtual-call): that one would ask for this very check
    void submit(const Submission& submission) override { HostDevice::submit(submission); }
};

Result<> check_set(const InstructionSet& set, Unit unit) {
    if (unit == Unit::Amx && !set.enable_amx()) {
        return error("the system refuses it, as it does if a thread has a small signal stack");
    }
    CandidateDevice device({.workers = 1, .matrix_unit = unit == Unit::Amx}, set);
    const Result<> passed = check_known_answers(device, {.only = unit});
    return passed ? passed : error("it fails its self-test: {}", passed.error().message);
}

bool is_sound(const InstructionSet& set, Unit unit) {
    struct Verdicts {
        std::mutex mutex;
        std::map<std::pair<std::string, Unit>, bool> by_name;
    };
    // Never destroyed: a program may run graphs from its own static destructors.
    static auto& verdicts = *new Verdicts;
    const std::scoped_lock lock(verdicts.mutex);
    if (const auto known = verdicts.by_name.find({set.name, unit});
        known != verdicts.by_name.end()) {
        return known->second;
    }
    const Result<> passed = check_set(set, unit);
    if (!passed) {
        log(LogLevel::Warning, "{} is dropped, since {}",
            unit == Unit::Amx ? "AMX" : text("the instruction set {}", set.name),
            passed.error().message);
    }
    return verdicts.by_name[{set.name, unit}] = static_cast<bool>(passed);
}

Result<size_t> best_among(std::span<const InstructionSet> sets, const Options& options) {
    if (!options.isa.empty()) {
        const auto cap = std::ranges::find(sets, options.isa, &InstructionSet::name);
        if (cap == sets.end()) {
            return error("this build has no kernels for HEXLOOM_ISA={}", options.isa);
        }
        sets = {sets.begin(), cap + 1};
    }
    const auto best =
        std::find_if(sets.rbegin(), sets.rend(), [](const auto& set) { return set.usable; });
    if (best == sets.rend()) {
        return error("this processor lacks the instructions that the kernels need: AVX2 with FMA "
                     "and F16C, or Arm's dot product");
    }
    return static_cast<size_t>(sets.rend() - best - 1);
}

} // namespace

std::unique_ptr<Device> make_cpu_device(const Options& options, const InstructionSet& set) {
    return HostDevice::open([options, set] { return std::make_unique<CpuDevice>(options, set); });
}

Result<size_t> best_instruction_set(const Options& options) {
    return best_among(instruction_sets(), options);
}

Result<std::unique_ptr<Device>> open_cpu(const Options& options, std::vector<InstructionSet> sets) {
    if (Cores(options.cores).count() == 0) {
        return error("HEXLOOM_CPUS names no core that this process may use");
    }
    Result<size_t> best = best_among(sets, options);
    if (!best) {
        return best.error();
    }
    for (; best; best = best_among(sets, options)) {
        if (is_sound(sets[*best], Unit::Vectors)) {
            return make_cpu_device(options, sets[*best]);
        }
        sets[*best].usable = false;
    }
    return error("no instruction set passes its self-test");
}

} // namespace hexloom
