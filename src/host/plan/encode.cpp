#include <algorithm>
#include <span>
#include <unordered_map>

#include "batch/checksum.h"
#include "batch/codebook_tables.h"
#include "host/plan/plan.h"

namespace hexloom {
namespace {

template <class T> size_t append(std::vector<uint8_t>& bytes, std::span<const T> items) {
    const size_t at = bytes.size();
    const auto* first = reinterpret_cast<const uint8_t*>(items.data());
    bytes.insert(bytes.end(), first, first + items.size_bytes());
    bytes.resize(align_up(bytes.size(), 8));
    return at;
}

/// A part of a batch, in which equal entries may share their bytes.
struct Pool {
    std::vector<uint8_t> bytes;
    std::unordered_map<std::string, uint32_t> places;

    /// Returns where the entry lies.
    uint32_t share(std::string_view entry) {
        const auto [known, is_new] = places.try_emplace(std::string(entry), bytes.size());
        if (is_new) {
            append<char>(bytes, entry);
        }
        return known->second;
    }
};

/// What the ops of one batch need together.
class BatchBudget {
public:
    explicit BatchBudget(const Plan& plan) : plan_(plan) {}

    /// Returns whether they still fit.
    bool add(const PlannedOp& planned) {
        for (const View& view : planned.op.operands) {
            if (view.use != Use::None) {
                map(plan_.graph.values[view.value].buffer);
            }
        }
        if (planned.spills || planned.solution.workspace_bytes > 0) {
            map(plan_.arena());
        }
        counters_ += planned.solution.counters;
        return mapped_ <= plan_.machine.address_window && counters_ <= max_batch_counters;
    }

    [[nodiscard]] uint64_t mapped() const { return mapped_; }

private:
    void map(uint32_t buffer) {
        if (std::ranges::count(buffers_, buffer) == 0) {
            buffers_.push_back(buffer);
            mapped_ +=
                buffer == plan_.arena() ? plan_.arena_bytes : plan_.graph.buffer_bytes[buffer];
        }
    }

    const Plan& plan_;
    std::vector<uint32_t> buffers_;
    uint64_t mapped_ = 0;
    uint64_t counters_ = 0;
};

/// If a plan's buffers exceed the address window, marks each op that is the first to use one. A
/// batch that starts there needs few, so most of the window can stay as it is.
std::vector<bool> first_uses(const Plan& plan) {
    std::vector<bool> is_first;
    BatchBudget all(plan);
    for (const PlannedOp& planned : plan.ops) {
        const uint64_t before = all.mapped();
        all.add(planned);
        is_first.push_back(all.mapped() > before);
    }
    return all.mapped() > plan.machine.address_window ? is_first
                                                      : std::vector<bool>(is_first.size());
}

/// Writes one core's batch.
class BatchWriter {
public:
    BatchWriter(const Plan& plan, uint32_t core)
        : plan_(plan), core_(core), workers_(plan.machine.workers / plan.machine.cores) {}

    void add(OpId id) {
        const PlannedOp& planned = plan_.ops[id];
        const Solution& solution = planned.solution;
        std::vector<uint32_t> operands;
        for (const View& view : planned.op.operands) {
            const Value& value = plan_.graph.values[view.value];
            operands.push_back(view.use == Use::None ? no_tensor
                                                     : describe(view, value.buffer, value.offset));
        }
        Command command = command_for(solution, operands);
        command.cache_use = planned.cache_use;
        command.scratch_bytes = static_cast<uint32_t>(solution.scratch.bytes());
        command.workspace = own_rows(planned.workspace_at, solution.workspace_bytes, 1);
        command.spill =
            own_rows(planned.spill_at, planned.spills ? command.scratch_bytes : 0, workers_);
        command.first_counter = counters_;
        command.counters = static_cast<uint32_t>(solution.counters);
        counters_ += command.counters;
        const auto phases = static_cast<uint8_t>(solution.phases.size());
        for (; command.phase < phases; ++command.phase) {
            if (stages_.empty() || planned.stage + command.phase != stages_.back().number) {
                stages_.push_back({.number = planned.stage + command.phase});
            }
            const TaskRange tasks = tasks_of_core(plan_, planned, command.phase, core_);
            command.first_task = tasks.first;
            command.tasks = tasks.count;
            stages_.back().commands.emplace_back(command, id);
            stages_.back().shared |= is_shared(plan_, planned);
        }
    }

    /// Appends its bytes to those of the cores before it.
    void finish(Batch& batch) {
        batch.buffers = buffers_;
        batch.command_ops.clear();
        if (plan_.machine.cores > 1) {
            add_fences();
        }
        std::vector<Command> commands;
        for (const Stage& stage : stages_) {
            for (const auto& [command, id] : stage.commands) {
                commands.push_back(command);
                batch.command_ops.push_back(id);
            }
            commands.back().barrier_after = 1;
        }
        const auto payload_at = static_cast<uint32_t>(sizeof(BatchHeader) + tensors_.bytes.size() +
                                                      std::span(commands).size_bytes());
        for (Command& command : commands) {
            command.operands_at += payload_at;
            command.params_at += payload_at;
        }
        const BatchHeader header{
            .magic = batch_magic,
            .version = batch_version,
            .bytes = payload_at + static_cast<uint32_t>(payload_.bytes.size() + codebooks_.size()),
            .buffers = static_cast<uint32_t>(buffers_.size()),
            .tensors = static_cast<uint32_t>(tensors_.bytes.size() / sizeof(TensorDesc)),
            .commands = static_cast<uint32_t>(commands.size()),
            .workers = workers_,
            .counters = counters_};
        std::vector<uint8_t>& bytes = batch.bytes;
        bytes.reserve(bytes.size() + header.bytes);
        const size_t start = append<BatchHeader>(bytes, {&header, 1});
        append<uint8_t>(bytes, tensors_.bytes);
        append<Command>(bytes, commands);
        append<uint8_t>(bytes, payload_.bytes);
        append<uint8_t>(bytes, codebooks_);
        write_as(&bytes[start], batch_checksum(&bytes[start], header.bytes));
    }

private:
    struct Stage {
        uint32_t number = 0;
        bool shared = false; ///< among the cores
        std::vector<std::pair<Command, OpId>> commands;
    };

    Command command_for(const Solution& solution, std::span<const uint32_t> operands) {
        // Layers repeat their parameters, and a batch is copied and summed each time that it runs.
        const std::string_view params = solution.kernel->encode(solution);
        return {.code = solution.kernel->code,
                .operand_count = static_cast<uint8_t>(operands.size()),
                .operands_at = static_cast<uint32_t>(append(payload_.bytes, operands)),
                .params_at = payload_.share(params),
                .params_bytes = static_cast<uint32_t>(params.size()),
                .tasks = 1,
                .workspace = no_tensor,
                .spill = no_tensor};
    }

    /// The first core needs no fence between two stages that it has to itself.
    void add_fences() {
        const Op fence{FenceOp{core_, plan_.machine.cores, plan_.machine.fence_timeout_ms, 0}};
        const uint32_t fences =
            describe(contiguous_view(Type::I8, {sizeof(Fences), 1, 1, 1}), plan_.arena() + 1, 0);
        const Command command = command_for(*solve(fence, Machine{}), {&fences, 1});
        std::vector<Stage> fenced;
        for (size_t i = 0; i < stages_.size(); ++i) {
            const bool meets =
                i + 1 == stages_.size() || stages_[i].shared || stages_[i + 1].shared;
            fenced.push_back(std::move(stages_[i]));
            if (meets) {
                fenced.push_back({.commands = {{command, no_op}}});
            }
        }
        stages_ = std::move(fenced);
    }

    uint32_t describe(const View& view, uint32_t buffer, uint64_t offset) {
        const auto slot = std::ranges::find(buffers_, buffer) - buffers_.begin();
        if (slot == std::ssize(buffers_)) {
            buffers_.push_back(buffer);
        }
        TensorDesc tensor{.offset = offset + view.offset,
                          .buffer = static_cast<uint32_t>(slot),
                          .type = view.type,
                          .tiled = static_cast<uint8_t>(view.tiled),
                          .codebook = carry_codebook(view)};
        std::ranges::copy(view.stride, tensor.stride);
        std::ranges::copy(view.shape, tensor.shape);
        return tensors_.share({reinterpret_cast<const char*>(&tensor), sizeof tensor}) /
               sizeof tensor;
    }

    /// Returns TensorDesc::codebook.
    uint16_t carry_codebook(const View& view) {
        uint16_t& from_end = codebook_places_[static_cast<size_t>(view.type)];
        if (from_end == 0 && view.codebook != nullptr) {
            const auto* first = reinterpret_cast<const uint8_t*>(view.codebook);
            codebooks_.insert(codebooks_.begin(), first, first + bytes_with_tables(view.type));
            from_end = static_cast<uint16_t>(codebooks_.size());
        }
        return from_end;
    }

    /// This core's part of a place in the arena that has as many rows for each.
    uint32_t own_rows(uint64_t offset, uint64_t bytes, uint64_t rows) {
        return bytes == 0 ? no_tensor
                          : describe(contiguous_view(Type::I8, {bytes, rows, 1, 1}), plan_.arena(),
                                     offset + core_ * rows * bytes);
    }

    const Plan& plan_;
    uint32_t core_;
    uint32_t workers_;
    std::vector<uint32_t> buffers_;
    Pool tensors_;
    std::vector<Stage> stages_;
    Pool payload_;
    std::vector<uint8_t> codebooks_;
    std::array<uint16_t, static_cast<size_t>(Type::Count)> codebook_places_{};
    uint32_t counters_ = 0;
};

} // namespace

Result<> encode(Plan& plan, uint32_t batch_ops) {
    const std::vector<bool> starts_batch = first_uses(plan);
    for (OpId first = 0, end = 0; first < plan.ops.size(); first = end) {
        BatchBudget budget(plan);
        while (end < plan.ops.size() && end - first < batch_ops &&
               (end == first || !starts_batch[end]) && budget.add(plan.ops[end])) {
            ++end;
        }
        if (end == first) {
            return error("{} needs {} MiB of buffers mapped at once, and the address window is {} "
                         "MiB; raise HEXLOOM_VMEM, lower HEXLOOM_MBUF, or use a smaller batch",
                         plan.ops[first].op.name, budget.mapped() >> 20,
                         plan.machine.address_window >> 20);
        }
        Batch& batch = plan.batches.emplace_back();
        for (uint32_t core = 0; core < plan.machine.cores; ++core) {
            BatchWriter writer(plan, core);
            for (OpId id = first; id < end; ++id) {
                writer.add(id);
            }
            writer.finish(batch);
        }
    }
    return Done{};
}

} // namespace hexloom
