#pragma once

#include "batch/codebook.h"
#include "device/exec/run.h"
#include "device/exec/target.h"

namespace hexloom::HEXLOOM_ISA {

/// An operand in mapped memory. False if the op has none.
struct Tensor {
    uint8_t* data = nullptr;
    const TensorDesc* desc = nullptr;

    explicit operator bool() const { return desc != nullptr; }
    [[nodiscard]] Type type() const { return desc->type; }
    [[nodiscard]] uint32_t shape(int axis) const { return desc->shape[axis]; }
    [[nodiscard]] size_t stride(int axis) const { return static_cast<size_t>(desc->stride[axis]); }
    /// Whether a row's blocks are neighbours in memory.
    [[nodiscard]] bool dense_rows() const { return stride(0) == info(type()).bytes; }
    [[nodiscard]] bool tiled() const { return desc->tiled != 0; }

    template <class T = uint8_t>
    [[nodiscard]] HEXLOOM_INLINE T* row(uint32_t i1, uint32_t i2 = 0, uint32_t i3 = 0) const {
        return reinterpret_cast<T*>(data + i1 * stride(1) + i2 * stride(2) + i3 * stride(3));
    }

    /// The index along an axis, if the tensor is repeated along it without end.
    [[nodiscard]] HEXLOOM_INLINE uint32_t wrap(int axis, uint32_t index) const {
        const uint32_t size = shape(axis);
        if (size == 1) {
            return 0;
        }
        return index < size ? index : index % size;
    }

    [[nodiscard]] HEXLOOM_INLINE uint8_t* repeated_row(uint32_t i1, uint32_t i2,
                                                       uint32_t i3) const {
        return row(wrap(1, i1), wrap(2, i2), wrap(3, i3));
    }
};

class Claims;
class WeightQueue;

/// All that a kernel gets: one worker's view of one command. A kernel loops on `next` until it says
/// no. It touches no tensor before it holds a task, since a late worker passes through stages that
/// are long over, and its result must not depend on who takes which task.
class Call {
public:
    Call(Run& run, Worker& worker, uint32_t index, WeightQueue* weight_queue = nullptr)
        : run_(run), worker_(worker), weight_queue_(weight_queue),
          command_(run.batch.commands[index]), index_(index), owner_(worker.index),
          scratch_(command_.spill == no_tensor ? worker.scratch
                                               : resolve(command_.spill).row(worker.index)) {}
    /// On a host, only a call that has these can claim tasks.
    Call(Run& run, Worker& worker, uint32_t index, Claims* claims) : Call(run, worker, index) {
        claims_ = claims;
    }

    template <class Params> [[nodiscard]] const Params& params() const {
        return *reinterpret_cast<const Params*>(run_.batch.bytes + command_.params_at);
    }

    [[nodiscard]] uint32_t index() const { return index_; }
    [[nodiscard]] const Command& command() const { return command_; }
    [[nodiscard]] uint32_t phase() const { return command_.phase; }
    [[nodiscard]] bool reads_clean() const { return command_.cache_use == CacheUse::Clean; }
    [[nodiscard]] uint32_t claimed() const { return claimed_; }

    [[nodiscard]] HEXLOOM_INLINE Tensor tensor(Operand operand) const {
        if (operand == no_operand) {
            return {};
        }
        const auto* list = run_.batch.bytes + command_.operands_at;
        return resolve(reinterpret_cast<const uint32_t*>(list)[operand]);
    }

    /// Only of use if the tensor's type has one.
    [[nodiscard]] const CodebookEntry* codebook(const Tensor& tensor) const {
        const uint8_t* end = run_.batch.bytes + run_.batch.header->bytes;
        return reinterpret_cast<const CodebookEntry*>(end - tensor.desc->codebook);
    }

    template <class T = float> [[nodiscard]] T* scratch(Region region) const {
        return reinterpret_cast<T*>(scratch_ + region.offset);
    }

    [[nodiscard]] uint8_t* workspace() const { return resolve(command_.workspace).data; }
    [[nodiscard]] const Platform& platform() const { return *run_.platform; }
    [[nodiscard]] Worker& worker() const { return worker_; }
    [[nodiscard]] Run& run() const { return run_; }
    [[nodiscard]] WeightQueue& weight_queue() const { return *weight_queue_; }

    /// See Platform::start_copy.
    [[nodiscard]] CopyTicket start_copy(const Piece& from, void* to, size_t pitch) const {
        return run_.platform->start_copy(worker_, from, static_cast<uint8_t*>(to), pitch);
    }
    void finish_copy(CopyTicket ticket) const { run_.platform->finish_copy(worker_, ticket); }
    void multiply_tiles(const TileProduct& product) const {
        run_.platform->multiply_tiles(worker_, product);
    }

    /// Claims a task. Each worker owns a run of neighbouring tasks, so that it reads memory in one
    /// stream; when that is used up it takes from the others' runs. On a host, asking says that the
    /// task before is done.
    bool next(uint32_t& task) {
        if constexpr (!models_npu) {
            return next_on_host(task);
        }
        const Runs runs = runs_of_tasks();
        const uint32_t owners = smaller(run_.batch.header->workers, runs.tasks);
        for (uint32_t owner = owner_, exhausted = exhausted_; exhausted < owners;
             ++owner, ++exhausted) {
            owner = owner < owners ? owner : 0;
            if (claim_from(runs, owner, task)) {
                owner_ = owner;
                exhausted_ = exhausted;
                ++claimed_;
                return true;
            }
        }
        exhausted_ = owners;
        return false;
    }

    /// Claims one of the worker's own tasks, even before the command's stage has begun. The kernel
    /// that does the task counts it, with `add_claimed`.
    bool claim_own(uint32_t& task) const {
        return claim_from(runs_of_tasks(), worker_.index, task);
    }
    void add_claimed(uint32_t tasks) { claimed_ += tasks; }

    /// One of the command's counters, which start at zero.
    [[nodiscard]] uint32_t* counter(uint32_t number) const {
        const BatchHeader& header = *run_.batch.header;
        return run_.counters + counter_row(header) * (header.workers + 1) + command_.first_counter +
               number;
    }

    /// Counts an arrival at a counter. True for the last of `expected`, who then sees all that the
    /// others wrote before they arrived. Nobody waits.
    [[nodiscard]] bool arrives_last(uint32_t number, uint32_t expected) const {
        return __atomic_add_fetch(counter(number), 1, __ATOMIC_ACQ_REL) == expected;
    }

    /// Ends the batch after this stage.
    void fail(Status status) const {
        uint32_t ok = 0;
        __atomic_compare_exchange_n(&run_.status, &ok, static_cast<uint32_t>(status), false,
                                    __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    }

private:
    bool next_on_host(uint32_t& task);

    /// The workers' runs of tasks. These copies stay in registers across atomic operations.
    struct Runs {
        uint32_t tasks;
        uint32_t length;
        uint32_t* taken; ///< of the first run
        size_t pitch;    ///< from there to the next run's
    };

    /// The NPU divides in software, so it does so only if it must.
    [[nodiscard]] HEXLOOM_INLINE Runs runs_of_tasks() const {
        const BatchHeader& header = *run_.batch.header;
        const uint32_t tasks = command_.tasks;
        return {tasks, tasks <= header.workers ? 1 : ceil_div(tasks, header.workers),
                run_.counters + index_, counter_row(header)};
    }

    HEXLOOM_INLINE bool claim_from(const Runs& runs, uint32_t owner, uint32_t& task) const {
        const uint32_t first = smaller(owner * runs.length, runs.tasks);
        const uint32_t count = smaller(runs.length, runs.tasks - first);
        uint32_t* taken = runs.taken + owner * runs.pitch;
        if (__atomic_load_n(taken, __ATOMIC_RELAXED) >= count) {
            return false;
        }
        const uint32_t mine = __atomic_fetch_add(taken, 1, __ATOMIC_RELAXED);
        task = command_.first_task + first + mine;
        return mine < count;
    }

    [[nodiscard]] HEXLOOM_INLINE Tensor resolve(uint32_t number) const {
        const TensorDesc& desc = run_.batch.tensors[number];
        return {run_.batch.buffers[desc.buffer].data + static_cast<size_t>(desc.offset), &desc};
    }

    Run& run_;
    Worker& worker_;
    union {
        WeightQueue* weight_queue_;
        Claims* claims_;
    };
    const Command& command_;
    uint32_t index_;
    uint32_t owner_;
    uint8_t* scratch_;
    uint32_t exhausted_ = 0;
    uint32_t claimed_ = 0;
};

} // namespace hexloom::HEXLOOM_ISA
