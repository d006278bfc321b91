// Records the tasks of a prompt and of the token after it, and simulates them on some sockets.
// command.py runs it, and reads the lines of JSON that it prints.
//
//   hexloom-many-cores MODEL RECORDING TOKENS PASSES WORKERS:LINE_NANOSECONDS:GB_PER_SECOND...
//
// Whatever the recording holds already is not timed again.

#include <algorithm>
#include <numeric>
#include <set>

#include "../llama_session.h"
#include "adapter/registry.h"
#include "batch/plans/kernels.h"
#include "diagnostics/log.h"
#include "host/runtime/stream.h"
#include "os/processor.h"
#include "record.h"
#include "targets/cpu/cpu.h"

namespace hexloom::many_cores {
namespace {

/// Up to so many workers also run for real, to check the simulation.
constexpr uint32_t real_workers = 2;
/// The first and the last differ from the others in what workers can prefetch.
constexpr uint32_t simulated_layers = 5;

/// Plans for any number of workers, and hands each batch to a function.
class Tap final : public Device {
public:
    explicit Tap(const InstructionSet& set) : set_(set) {}

    [[nodiscard]] bool is_npu() const override { return false; }
    [[nodiscard]] std::string description() const override { return "a recorder"; }
    [[nodiscard]] MemoryReport memory() const override { return real().memory(); }
    [[nodiscard]] Machine machine(uint32_t) const override { return real().machine(0); }
    Result<std::unique_ptr<Memory>> allocate(size_t bytes) override {
        return real().allocate(bytes);
    }
    void submit(const Submission& submission) override { use(submission); }
    Result<Status> wait() override { return real().wait(); }

    [[nodiscard]] Device& real() const {
        std::unique_ptr<Device>& device = devices_[workers];
        if (!device) {
            device = make_cpu_device({.workers = workers}, set_);
        }
        return *device;
    }

    uint32_t workers = 1;
    std::function<void(const Submission&)> use;

private:
    InstructionSet set_;
    mutable std::map<uint32_t, std::unique_ptr<Device>> devices_;
};

double weight_bytes(const PlannedOp& planned) {
    const auto* matmul = std::get_if<MatMulOp>(&planned.op.meaning);
    uint64_t bytes = 0;
    for (uint32_t part = 0; matmul != nullptr && part < matmul->part_count; ++part) {
        bytes += planned.op.operands[matmul->parts[part].weight].bytes();
    }
    return matmul != nullptr ? static_cast<double>(bytes - planned.solution.bytes_skipped) : 0;
}

/// All that the planner expects an op to move goes through memory, as if no cache were shared.
CommandCosts costs_of(const Plan& plan, const PlannedOp& planned, const Command& command) {
    const Solution& work = planned.solution;
    const bool is_last = command.phase + size_t{1} == work.phases.size();
    double fresh = 0;
    for (const View& view : planned.op.operands) {
        const bool is_fresh = view.use == Use::Read && !plan.graph.values[view.value].persists;
        fresh += is_fresh ? static_cast<double>(view.bytes()) : 0;
    }
    const auto moved = static_cast<double>(is_last ? work.bytes_moved - work.bytes_skipped : 0);
    CommandCosts costs{.task_bytes = moved / command.tasks,
                       .gathered_bytes = fresh / command.tasks};
    if (is_last && has_plan<StripPlan>(KernelTable{}, command.code)) {
        const auto& params = std::any_cast<const MatMulParams&>(work.params);
        const uint64_t source = planned.op.operands[params.activations.source.tensor].bytes();
        const uint64_t read = work.workspace_bytes > 0 ? work.workspace_bytes : source;
        costs.gathering =
            params.home == ActivationHome::Scratch ? command.tasks : params.column_tasks;
        costs.gathered_bytes = static_cast<double>(read) * costs.gathering / command.tasks;
    }
    return costs;
}

class Experiment {
public:
    Experiment(const char* model, uint32_t tokens, const Options& options,
               const InstructionSet& set)
        : kernels_(set.work), tap_(new Tap(set)), prompt_(tokens) {
        std::vector<std::unique_ptr<Device>> devices;
        devices.emplace_back(tap_)->target = "cpu";
        registry_ = new ggml::Registry(std::move(devices), options); // ggml keeps it for good
        ggml_backend_register(&registry_->handle);
        session_.emplace(model, "LOOM0", 2 * tokens, tokens);
        std::iota(prompt_.begin(), prompt_.end(), 1);
    }

    /// Makes sure that the recording has this pass of the work, for so many workers.
    void record(const std::string& work, uint32_t workers, uint32_t pass) {
        bool is_known = false;
        decode(work, workers,
               [&](auto&, auto& batch) { is_known = recording.has(work, batch, pass); });
        if (!is_known) {
            compute(work, workers, [&](auto&, const BatchView& batch) {
                require(recording.record(work, batch, kernels_, pass) == Status::Ok,
                        "a task failed");
            });
        }
        const std::string real = text("{}/real{}/", work, workers);
        if (workers > real_workers || recording.samples[real + "end"].size() > pass) {
            return;
        }
        compute(work, workers, [&](Submission submission, const BatchView& batch) {
            std::vector<BusyTime> times(size_t{batch.header->commands} * workers);
            submission.times = {&times[0].start, 2 * times.size()};
            tap_->real().submit(submission);
            std::vector<uint64_t> starts(batch.header->commands, UINT64_MAX);
            uint64_t end = 0;
            for (size_t i = 0; i < times.size(); ++i) {
                starts[i / workers] = std::min(starts[i / workers], times[i].start - 1);
                end = std::max(end, times[i].end);
            }
            const uint64_t first = std::ranges::min(starts);
            for (size_t i = 0; i < starts.size(); ++i) {
                recording.samples[real + std::to_string(i)].push_back(starts[i] - first);
            }
            recording.samples[real + "end"].push_back(end - first);
        });
    }

    void report(const std::string& work, uint32_t workers, SocketCosts socket) {
        decode(work, workers, [&](auto&, const BatchView& batch) {
            const Plan& plan = *registry_->devices[0].shared.streams.back()->last_plan();
            const auto op_of = [&](uint32_t command) -> const PlannedOp& {
                return plan.ops[plan.batches[0].command_ops[command]];
            };
            // The commands from the first attention to the second are repeated, as further layers.
            std::vector<uint32_t> origins(batch.header->commands);
            std::iota(origins.begin(), origins.end(), 0);
            const auto attends = [&](uint32_t i) {
                return std::holds_alternative<AttentionOp>(op_of(i).op.meaning);
            };
            const auto first = std::ranges::find_if(origins, attends);
            require(std::ranges::count_if(origins, attends) == 2, "the model has not two layers");
            const std::vector layer(first, std::find_if(first + 1, origins.end(), attends));
            for (uint32_t layers = 2; layers < simulated_layers; ++layers) {
                origins.insert(origins.begin() + layer[0], layer.begin(), layer.end());
            }
            std::vector<Command> repeated;
            std::vector<CommandCosts> costs;
            for (const uint32_t i : origins) {
                costs.push_back(costs_of(plan, op_of(i), repeated.emplace_back(batch.commands[i])));
                costs.back().timing = recording.timing(work, batch, i);
            }
            BatchHeader header = *batch.header;
            header.commands = repeated.size();
            const Timeline timeline =
                simulate({batch.bytes, &header, batch.tensors, repeated.data(), batch.buffers},
                         costs, layer.size(), socket);
            const auto real = [&](const std::string& name) {
                std::string list;
                for (const double time :
                     recording.samples[text("{}/real{}/{}", work, workers, name)]) {
                    list += text("{}{}", list.empty() ? "" : ", ", time);
                }
                return list;
            };
            std::string commands;
            for (size_t at = 0; at < origins.size(); ++at) {
                const uint32_t i = origins[at];
                const Timing& timing = costs[at].timing;
                commands += text(
                    R"({}{{"name": "{}", "tasks": {}, "weights": {}, "alone": {}, "start": {}, "real": [{}]}})",
                    at == 0 ? "" : ", ", op_of(i).op.name, batch.commands[i].tasks,
                    batch.commands[i].phase == 0 ? weight_bytes(op_of(i)) : 0,
                    std::reduce(timing.tasks.begin(), timing.tasks.end(), timing.setup),
                    timeline.starts[at], real(std::to_string(i)));
            }
            std::puts(text(R"({{"work": "{}", "commands": [{}], "end": {}, "real": [{}]}})", work,
                           commands, timeline.end, real("end"))
                          .c_str());
        });
    }

    Recording recording;

private:
    using Use = std::function<void(const Submission&, const BatchView&)>;

    /// Plans the work, whose one batch runs only if `use` sees to it. Gives the logits.
    std::vector<float> decode(const std::string& work, uint32_t workers, const Use& use) {
        tap_->workers = workers;
        uint32_t batches = 0;
        tap_->use = [&](const Submission& submission) {
            std::vector<MappedBuffer> buffers;
            buffers.reserve(submission.buffers.size());
            for (const Memory* memory : submission.buffers) {
                buffers.push_back({memory->data(), memory->size()});
            }
            BatchView batch;
            require(++batches == 1 &&
                        hexloom::decode(submission.batch.data(), submission.batch.size(),
                                        buffers.data(), buffers.size(), os::core_cache_bytes,
                                        batch) == Status::Ok,
                    "the work is not one sound batch");
            use(submission, batch);
        };
        const bool is_prompt = work == "prompt";
        session_->rewind(is_prompt ? 0 : static_cast<llama_pos>(prompt_.size()));
        return session_->decode(std::span(prompt_).first(is_prompt ? prompt_.size() : 1));
    }

    /// The same for a `use` that runs it: its logits must have the bits of one real worker's.
    void compute(const std::string& work, uint32_t workers, const Use& use) {
        const auto run = [&](const Submission& all, auto&) { tap_->real().submit(all); };
        if (!right_.contains(work)) {
            right_["prompt"] = decode("prompt", 1, run);
            right_[work] = work == "prompt" ? right_[work] : decode(work, 1, run);
        }
        require(decode(work, workers, use) == right_[work], "the logits are wrong");
    }

    WorkFunction* kernels_;
    Tap* tap_;
    ggml::Registry* registry_;
    std::optional<Session> session_;
    std::vector<llama_token> prompt_;
    std::map<std::string, std::vector<float>> right_;
};

} // namespace
} // namespace hexloom::many_cores

int main(int argc, char** argv) {
    using namespace hexloom;
    using namespace many_cores;
    require(argc > 5, "usage: MODEL RECORDING TOKENS PASSES WORKERS:LINE_NS:GB_PER_SECOND...");
    std::vector<std::pair<uint32_t, SocketCosts>> runs;
    std::set<uint32_t> counts;
    for (const char* argument : std::span(argv + 5, argv + argc)) {
        auto& [workers, socket] = runs.emplace_back();
        require(std::sscanf(argument, "%u:%lf:%lf", &workers, &socket.line_time,
                            &socket.bandwidth) == 3 &&
                    workers > 0 && workers <= max_workers && socket.bandwidth > 0,
                "a socket is not WORKERS:LINE_NS:GB_PER_SECOND");
        counts.insert(workers);
    }
    const Result<Options> options = read_options();
    const Result<size_t> best = options ? best_instruction_set(*options) : options.error();
    require(static_cast<bool>(best), best ? "" : best.error().message.c_str());
    log_sink = [](LogLevel level, const char* line) {
        if (level >= LogLevel::Warning) {
            std::fprintf(stderr, "%s\n", line);
        }
    };
    llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
    ggml_backend_load_all_from_path(HEXLOOM_GGML_BACKEND_DIR);

    Experiment experiment(argv[1], std::stoul(argv[3]), *options, instruction_sets()[*best]);
    experiment.recording.load(argv[2]);
    for (const std::string work : {"prompt", "token"}) {
        // In turns, since this machine's speed drifts. A token is quick, and so has more of them.
        const uint32_t passes = std::stoul(argv[4]) * (work == "token" ? 3 : 1);
        for (uint32_t pass = 0; pass < passes; ++pass) {
            for (const uint32_t workers : counts) {
                experiment.record(work, workers, pass);
            }
        }
        experiment.recording.save(argv[2]);
        for (const auto& [workers, socket] : runs) {
            experiment.report(work, workers, socket);
        }
    }
}
