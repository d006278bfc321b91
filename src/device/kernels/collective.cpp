#include "batch/plans/collective.h"

#include "device/exec/kernel.h"
#include "device/exec/stream.h"
#include "device/kernels/quant/convert.h"
#include "device/kernels/rows/steps.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

Fences& fences_of(const Call& call, const FenceOp& params) {
    return *reinterpret_cast<Fences*>(call.tensor(params.fences).data);
}

/// How many fences this rank has reached.
uint32_t fences_reached(const Call& call, const FenceOp& params) {
    return __atomic_load_n(&fences_of(call, params).reached[params.rank].word, __ATOMIC_RELAXED);
}

/// One worker calls this, in a stage of its own. Afterwards its rank sees all that the others wrote
/// before the same fence, or the batch has failed.
void pass_fence(const Call& call, const FenceOp& params, uint32_t /*task*/) {
    const Platform& platform = call.platform();
    const auto sync = [&](const FenceLine* line) {
        if (platform.sync_cache != nullptr) {
            platform.sync_cache(line, sizeof(FenceLine));
        }
    };
    const auto put = [&](FenceLine& line, uint32_t word) {
        __atomic_store_n(&line.word, word, __ATOMIC_RELEASE);
        sync(&line);
    };
    const auto get = [&](const FenceLine& line) {
        sync(&line);
        return __atomic_load_n(&line.word, __ATOMIC_ACQUIRE);
    };
    Fences& fences = fences_of(call, params);
    sync(nullptr);
    const uint32_t number = fences_reached(call, params) + 1;
    put(fences.reached[params.rank], number);
    // One gap between two readings of the clock counts for at most a sixteenth of the time-out. A
    // longer one means that this rank was suspended, and then the others probably were too.
    const uint64_t timeout = uint64_t{params.timeout_ms} * 1000000;
    auto is_late = [&, last = platform.nanoseconds(), waited = uint64_t{0}]() mutable {
        const uint64_t now = platform.nanoseconds();
        waited += smaller(now - last, timeout / 16);
        last = now;
        return waited > timeout;
    };
    for (uint32_t rank = 0, spins = 0; rank < params.ranks;) {
        if (static_cast<int32_t>(get(fences.reached[rank]) - number) >= 0) {
            ++rank;
        } else if (get(fences.broken) != 0 || (spins % 16 == 15 && is_late())) {
            put(fences.broken, 1);
            call.fail(Status::NoAnswer);
            return;
        } else {
            platform.relax(spins++);
        }
    }
}

class AllReduce {
public:
    explicit AllReduce(const Call& call) : call_(call) {}

    void run(ReducePhase phase, uint32_t task) {
        task += phase == ReducePhase::Shard ? params_.first_shard_task : 0;
        const Span pieces = block_of(task, params_.pieces_per_task, params_.pieces);
        for (uint32_t piece = pieces.first; piece < pieces.first + pieces.count; ++piece) {
            const PieceCursor cursor(output_.desc->shape, reduce_chunk, piece);
            at_ = cursor.at;
            offset_ = row_bytes(type_, size_t{cursor.row} * output_.shape(0) + at_.column);
            if (phase == ReducePhase::Post) {
                __builtin_memcpy(mailbox_.row(first_slot(1) + params_.fence.rank) + offset_,
                                 call_.tensor(params_.partial).data + offset_,
                                 row_bytes(type_, at_.count));
            } else if (phase == ReducePhase::Shard) {
                add_slots(first_slot(0), params_.contributors);
                put(mailbox_.row(sum_slot()) + offset_);
            } else {
                finish();
            }
        }
    }

private:
    /// Of the set that belongs to the fence so many ahead of the last.
    [[nodiscard]] uint32_t first_slot(uint32_t ahead) const {
        return (fences_reached(call_, params_.fence) + ahead) % 2 * params_.fence.ranks;
    }
    [[nodiscard]] uint32_t sum_slot() const { return 2 * params_.fence.ranks; }

    void put(uint8_t* to) const { from_floats(type_, sum_, at_.count, to, info(type_).bytes); }

    /// In the order of the ranks, whoever does it.
    void add_slots(uint32_t first, uint32_t mask) {
        if (mask == 0) {
            fill(sum_, at_.count, 0);
        }
        const auto count = static_cast<uint32_t>(__builtin_popcount(mask));
        const auto piece_at = [&](uint32_t) {
            const auto rank = static_cast<uint32_t>(__builtin_ctz(mask));
            mask &= mask - 1;
            return Piece{mailbox_.row(first + rank) + offset_, 1, row_bytes(type_, at_.count), 0};
        };
        stream(call_, params_.stream, count, piece_at, [&](uint32_t i, const Piece& piece) {
            const auto* values = reinterpret_cast<const float*>(piece.data);
            if (i == 0 || type_ != Type::F32) {
                to_floats(type_, piece.data, info(type_).bytes, at_.count, i == 0 ? sum_ : buffer_);
                values = buffer_;
            }
            transform(sum_, values, sum_, i == 0 ? 0 : at_.count, add_any);
        });
    }

    void finish() {
        if (params_.sharded != 0) {
            add_slots(sum_slot(), 1);
        } else {
            add_slots(first_slot(0), params_.contributors);
        }
        if (params_.residual.operand != no_operand) {
            if (type_ != Type::F32) { // round the sum as it would be rounded unfused
                auto* rounded = reinterpret_cast<uint8_t*>(buffer_);
                put(rounded);
                to_floats(type_, rounded, info(type_).bytes, at_.count, sum_);
            }
            elementwise_step(call_, params_.residual, at_, sum_, sum_, buffer_);
        }
        put(output_.data + offset_);
    }

    const Call& call_;
    const AllReduceKernel& params_ = call_.params<AllReduceKernel>();
    Tensor mailbox_ = call_.tensor(params_.mailbox);
    Tensor output_ = call_.tensor(params_.output);
    Type type_ = output_.type();
    float* sum_ = call_.scratch(params_.sum);
    float* buffer_ = call_.scratch(params_.operand);
    Position at_{};
    size_t offset_ = 0; ///< of the piece in the tensors and slots, which are all contiguous
};

} // namespace

template <> void kernel<AllReduceKernel>(Call& call) {
    const auto& params = call.params<AllReduceKernel>();
    const ReducePhase phase = params.phases[call.phase()];
    for (uint32_t task = 0; call.next(task);) {
        if (phase == ReducePhase::Fence) {
            pass_fence(call, params.fence, task);
        } else {
            AllReduce(call).run(phase, task);
        }
    }
}

template <> void kernel<FenceKernel>(Call& call) { each_task(call, pass_fence); }

} // namespace hexloom::HEXLOOM_ISA
