// Runs a GEMV's command: the prologue, the chunks that the weight queue brings, and the epilogues.
//
// Results leave by vector stores. They are one vector for each strip, and a DMA of them would wait
// behind the weights of later commands.

#include "device/kernels/matmul/hvx_gemv/gemv.h"

#include "batch/weight_tiles.h"
#include "device/exec/kernel.h"
#include "device/kernels/matmul/epilogue.h"
#include "device/kernels/matmul/hvx_gemv/diagonal.h"
#include "device/kernels/matmul/hvx_gemv/half_products.h"
#include "device/kernels/matmul/hvx_gemv/weight_queue.h"
#include "device/kernels/matmul/rough_swiglu.h"
#include "device/simd/nonfinite.h"
#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

class Gemv final : RowSink {
public:
    /// With a `diagonal` or `halves`, the matrix unit multiplies.
    Gemv(const Call& call, Diagonal* diagonal, HalfProducts* halves)
        : call_(call), diagonal_(diagonal), halves_(halves) {}

    /// Multiplies all of this command's chunks that a queue brings. Gives the number of tasks.
    uint32_t drain(WeightQueue& queue) {
        uint32_t tasks = 0;
        const uint32_t command = call_.index();
        queue.fill(command);
        if (queue.holds(command) && !prepared_) {
            prepare();
        }
        while (queue.holds(command)) {
            const Chunk chunk = queue.front();
            if (chunk.starts_task && diagonal_ == nullptr) {
                clear_sums(chunk);
            }
            if (diagonal_ != nullptr) {
                diagonal_->unpack(chunk, queue.tiles_of(chunk), codebook_of(chunk));
            } else if (params_.floats != 0) {
                multiply_floats(chunk, queue.tiles_of(chunk));
            } else {
                multiply(chunk, queue.tiles_of(chunk));
            }
            queue.pop();
            queue.fill(command);
            if (diagonal_ != nullptr) {
                diagonal_->multiply(chunk,
                                    sums_of(chunk, chunk.pass, 0) + chunk.first_strip * tile_rows,
                                    sums_ - width_);
            }
            for (uint32_t i = 0; any_nonfinite_ && i < tokens_of(chunk); ++i) {
                if (is_nonfinite_row(input_of(chunk, i))) {
                    fill(sums_of(chunk, chunk.pass, i), width_, not_a_number);
                }
            }
            if (chunk.ends_task) {
                params_.mixes ? mix(*chunk.part, chunk.left) : finish(chunk);
                ++tasks;
            }
        }
        return tasks;
    }

private:
    /// The workers that have tasks share the prologue, and wait for each other's parts of it. That
    /// needs no barrier, and so no fence on a group of cores.
    void prepare() {
        const RowPieces& pieces = params_.pieces;
        uint32_t* done = call_.counter(PrologueDone);
        for (uint32_t piece; (piece = __atomic_fetch_add(call_.counter(PrologueClaimed), 1,
                                                         __ATOMIC_RELAXED)) < pieces.count;) {
            run_program(call_, params_.activations, pieces, piece, 1, *this);
            __atomic_fetch_add(done, 1, __ATOMIC_RELEASE);
        }
        for (uint32_t spins = 0; __atomic_load_n(done, __ATOMIC_ACQUIRE) != pieces.count; ++spins) {
            call_.platform().relax(spins);
        }
        any_nonfinite_ = __atomic_load_n(call_.counter(AnyNonfinite), __ATOMIC_RELAXED) != 0;
        prepared_ = true;
    }

    [[nodiscard]] bool is_nonfinite_row(size_t row) const {
        const uint8_t* scales = activations_ + row * params_.row_bytes() + params_.scales_at();
        return has_nonfinite(reinterpret_cast<const float*>(scales),
                             params_.activations.shape[0] / 32);
    }

    void put(uint32_t row, const Position& at, const float* values) override {
        uint8_t* to = activations_ + size_t{row} * params_.row_bytes();
        (params_.floats != 0 ? copy_for_gemv : quantise_for_gemv)(params_, values, at.column,
                                                                  at.count, to);
        if (has_nonfinite(reinterpret_cast<const float*>(to + params_.scales_at()) + at.column / 32,
                          at.count / 32)) {
            __atomic_store_n(call_.counter(AnyNonfinite), 1, __ATOMIC_RELAXED);
        }
        if (diagonal_ != nullptr) {
            diagonal_->place(row, at.column, at.count, to);
        } else if (halves_ != nullptr) {
            halves_->place(row, at.column, at.count, to);
        }
    }

    [[nodiscard]] uint32_t tokens_of(const Chunk& chunk) const {
        return ids_ ? chunk.choice_count : params_.token_block;
    }
    /// The row of results of a chunk's i-th token, before any mixing.
    [[nodiscard]] uint32_t output_of(const Chunk& chunk, uint32_t i) const {
        return ids_ ? chunk.choices[i].token * ids_.shape(0) + chunk.choices[i].slot : i;
    }
    /// And of activations.
    [[nodiscard]] uint32_t input_of(const Chunk& chunk, uint32_t i) const {
        return ids_ && params_.activations.shape[1] == 1 ? chunk.choices[i].token
                                                         : output_of(chunk, i);
    }
    /// The sums have a row for each pass and token, or for each choice of a mixture.
    [[nodiscard]] float* sums_of(const Chunk& chunk, uint32_t pass, uint32_t i) const {
        return sums_ + (params_.mixes ? output_of(chunk, i) : pass * tokens_of(chunk) + i) * width_;
    }

    void clear_sums(const Chunk& chunk) const {
        const size_t rows = params_.mixes ? ids_.shape(0) * ids_.shape(1)
                                          : tokens_of(chunk) * (params_.paired ? 2 : 1);
        auto* vectors = reinterpret_cast<U32*>(sums_);
#pragma GCC unroll 1
        for (size_t i = 0; i < rows * width_ / lanes; i += 2) { // there is room for an odd one
            __asm__("");                                        // or it becomes a call of memset
            vectors[i] = vectors[i + 1] = U32{};
        }
    }

    [[nodiscard]] const CodebookEntry* codebook_of(const Chunk& chunk) const {
        const MatMulPart& part = chunk.part[chunk.pass];
        return is_expanded(chunk.type) ? call_.codebook(call_.tensor(part.weight)) : nullptr;
    }

    void multiply(const Chunk& chunk, const uint8_t* tiles) {
        if (chunk.type != type_) {
            type_ = chunk.type;
            micro_kernel_ = gemv_micro_kernel_for(type_);
        }
        for (uint32_t i = 0; i < tokens_of(chunk); ++i) {
            const uint8_t* row = activations_ + size_t{input_of(chunk, i)} * params_.row_bytes();
            const uint8_t* of_blocks = row + chunk.first_column / 8;
            micro_kernel_({tiles, chunk.strips, chunk.blocks,
                           reinterpret_cast<const int8_t*>(row) + chunk.first_column,
                           reinterpret_cast<const float*>(of_blocks + params_.scales_at()),
                           reinterpret_cast<const int32_t*>(of_blocks + params_.sums_at()),
                           reinterpret_cast<const int16_t*>(of_blocks + params_.half_sums_at()),
                           sums_of(chunk, chunk.pass, i) + size_t{chunk.first_strip} * tile_rows,
                           codebook_of(chunk), call_.scratch<uint8_t>(params_.panel)});
        }
    }

    __attribute__((noinline)) void multiply_floats(const Chunk& chunk,
                                                   const uint8_t* weights) const {
        if (halves_ != nullptr) {
            halves_->multiply(chunk, weights);
        }
        const uint32_t bytes = chunk.blocks * info(chunk.type).bytes;
        for (uint32_t strip = 0; strip < chunk.strips; ++strip) {
            const size_t left = size_t{chunk.first_strip + strip} * tile_rows;
            if (halves_ != nullptr &&
                halves_->add(chunk, strip, sums_of(chunk, chunk.pass, 0) + left)) {
                continue;
            }
            const Piece rows{weights + size_t{strip} * tile_rows * bytes, chunk.rows, bytes, bytes};
            for (uint32_t i = 0; i < tokens_of(chunk); ++i) {
                const uint8_t* row =
                    activations_ + size_t{input_of(chunk, i)} * params_.row_bytes();
                add_float_dots(chunk.type, rows,
                               reinterpret_cast<const float*>(row) + chunk.first_column,
                               sums_of(chunk, chunk.pass, i) + left);
            }
        }
    }

    void mix(const MatMulPart& part, uint32_t left) const {
        const uint32_t count =
            smaller(params_.task_columns, call_.tensor(part.output).shape(0) - left);
        const uint32_t slots = ids_.shape(0);
        float* sums = sums_;
        for (uint32_t token = 0; token < ids_.shape(1); ++token, sums += slots * width_) {
            const bool summed = add_weighted_slots(part, token, count, sums);
            for (uint32_t slot = 0; !summed && slot < slots; ++slot) {
                float* own = sums + slot * width_;
                run_epilogue(call_, params_, part, {left, count, {0, slot, token, 0}}, own, nullptr,
                             {Type::F32, reinterpret_cast<uint8_t*>(own), sizeof(float)});
            }
            mix_slots(call_, params_, {left, count, {0, token, 0, 0}}, sums, summed ? 1 : slots);
        }
    }

    /// The usual mixture, in which each slot only gets a factor, in a tenth of the packets of its
    /// steps. Leaves the sum in the first slot. False, and no change, for any other epilogue.
    __attribute__((noinline)) bool add_weighted_slots(const MatMulPart& part, uint32_t token,
                                                      uint32_t count, float* sums) const {
        const Step& step = part.epilogue.at[0];
        if (part.epilogue.count != 1 || step.op != StepOp::Mul) {
            return false;
        }
        const Tensor operand = call_.tensor(step.operand);
        const uint32_t slots = ids_.shape(0);
        if (operand.type() != Type::F32 || operand.shape(0) != 1 || operand.shape(1) != slots) {
            return false;
        }
        const uint8_t* factors = operand.repeated_row(0, token, 0);
        const size_t stride = operand.stride(1);
        const size_t pitch = width_ / lanes;
        auto* own = reinterpret_cast<F32*>(sums);
        const auto add = [&]<int N>(Constant<N>, size_t at) HEXLOOM_LAMBDA {
            F32 totals[N];
            F32 largest[N];
            unrolled<N>([&](int i) HEXLOOM_LAMBDA { totals[i] = largest[i] = 0.0F; });
#ifdef __HVX__
#pragma clang loop pipeline(disable) // its stages would move qfloats between registers
#endif
#pragma GCC unroll 1
            for (size_t slot = 0; slot < slots; ++slot) {
                const F32 factor = read_aligned<float>(factors + slot * stride);
                unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
                    const F32 sum = own[slot * pitch + at + i];
                    totals[i] = fma(sum, factor, totals[i]);
                    largest[i] = larger_magnitude(larger_magnitude(largest[i], factor), sum);
                });
            }
            unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
                own[at + i] = keep_nonfinite(largest[i], totals[i]);
            });
        };
        in_blocks<4, 2, 1>(ceil_div(count, lanes), add);
        return true;
    }

    void finish(const Chunk& chunk) const {
        const MatMulPart& part = *chunk.part;
        const Tensor output = call_.tensor(part.output);
        const uint32_t count = smaller(params_.task_columns, output.shape(0) - chunk.left);
        const uint32_t tokens = tokens_of(chunk);
        // The exact step would take a tenth of the time of eight tokens.
        const Step& first = part.epilogue.at[0];
        const bool rough = diagonal_ != nullptr && !any_nonfinite_ && only_gates(params_);
        if (rough) {
            auto* own = reinterpret_cast<F32*>(sums_);
            const auto* other = reinterpret_cast<const F32*>(sums_of(chunk, 1, 0));
            rough_swiglu(first.swapped ? other : own, first.swapped ? own : other,
                         tokens * width_ / lanes, own);
        }
        for (uint32_t i = 0; i < tokens; ++i) {
            const Position at =
                position_of(output_of(chunk, i), output.desc->shape, chunk.left, count);
            const ResultRow result{output.type(), address_of(output, at), output.stride(0)};
            if (rough) {
                from_floats(result.type, sums_of(chunk, 0, i), count, result.data, result.stride);
            } else {
                run_epilogue(call_, params_, part, at, sums_of(chunk, 0, i),
                             params_.paired ? sums_of(chunk, 1, i) : nullptr, result);
            }
        }
    }

    const Call& call_;
    Diagonal* diagonal_;
    HalfProducts* halves_;
    const MatmulGemvKernel& params_ = call_.params<MatmulGemvKernel>();
    Tensor ids_ = call_.tensor(params_.experts);
    uint8_t* activations_ = call_.workspace();
    size_t width_ = params_.task_columns;
    float* sums_ =
        call_.scratch(params_.sums) + width_; ///< behind a row for the epilogue's operands
    bool prepared_ = false;
    bool any_nonfinite_ = false;
    Type type_ = Type::Count;
    GemvMicroKernel* micro_kernel_ = nullptr;
};

void run_gemv(Call& call, Diagonal* diagonal, HalfProducts* halves) {
    Gemv gemv(call, diagonal, halves);
    call.add_claimed(gemv.drain(call.weight_queue()));
    // Tasks are left only if a worker is absent, or a whole queue behind.
    if (__atomic_load_n(call.counter(Claimed), __ATOMIC_RELAXED) < call.command().tasks) {
        WeightQueue stolen(call.run(), call.worker(), &call);
        gemv.drain(stolen);
    }
}

} // namespace

template <> void kernel<MatmulGemvKernel>(Call& call) { run_gemv(call, nullptr, nullptr); }

template <> void kernel<MatmulGemvHmxKernel>(Call& call) {
    Diagonal diagonal(call);
    run_gemv(call, &diagonal, nullptr);
}

template <> void kernel<MatmulGemvHalvesKernel>(Call& call) {
    HalfProducts halves(call);
    run_gemv(call, nullptr, &halves);
}

} // namespace hexloom::HEXLOOM_ISA
