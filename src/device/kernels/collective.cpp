#include "device/exec/fence.h"
#include "device/exec/kernel.h"
#include "device/exec/stream.h"
#include "device/kernels/quant/convert.h"
#include "device/kernels/rows/steps.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

class AllReduce {
public:
    explicit AllReduce(const Call& call)
        : call_(call), params_(call.params<AllReduceKernel>()),
          mailbox_(call.tensor(params_.mailbox)), output_(call.tensor(params_.output)),
          type_(output_.type()), sum_(call.scratch(params_.sum)),
          buffer_(call.scratch(params_.operand)) {}

    void run(ReducePhase phase, uint32_t task) {
        task += phase == ReducePhase::Shard ? params_.first_shard_task : 0;
        const uint32_t first = task * params_.pieces_per_task;
        const uint32_t end = first + smaller(params_.pieces_per_task, params_.pieces - first);
        for (uint32_t piece = first; piece < end; ++piece) {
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
            for_vectors(i == 0 ? 0 : at_.count, [&](uint32_t at, uint32_t left) HEXLOOM_LAMBDA {
                store(sum_ + at, add_any(load(sum_ + at, left), load(values + at, left)), left);
            });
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
    const AllReduceKernel& params_;
    Tensor mailbox_;
    Tensor output_;
    Type type_;
    float* sum_;
    float* buffer_;
    Position at_{};
    size_t offset_ = 0; ///< of the piece in the tensors and slots, which are all contiguous
};

} // namespace

template <> void kernel<AllReduceKernel>(Call& call) {
    const auto& params = call.params<AllReduceKernel>();
    const ReducePhase phase = params.phases[call.phase()];
    for (uint32_t task = 0; call.next(task);) {
        if (phase == ReducePhase::Fence) {
            pass_fence(call, params.fence);
        } else {
            AllReduce(call).run(phase, task);
        }
    }
}

template <> void kernel<FenceKernel>(Call& call) {
    for (uint32_t task = 0; call.next(task);) {
        pass_fence(call, call.params<FenceKernel>());
    }
}

} // namespace hexloom::HEXLOOM_ISA
