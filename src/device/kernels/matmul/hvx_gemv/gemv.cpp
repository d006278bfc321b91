// Runs a GEMV's command: the prologue, the chunks that the weight queue brings, and the epilogues.
//
// Results leave by vector stores. They are one vector for each strip, and a DMA of them would wait
// behind the weights of later commands.

#include "device/kernels/matmul/hvx_gemv/gemv.h"

#include "batch/weight_tiles.h"
#include "device/exec/kernel.h"
#include "device/kernels/matmul/epilogue.h"
#include "device/kernels/matmul/hvx_gemv/weight_queue.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

class Gemv final : RowSink {
public:
    explicit Gemv(const Call& call) : call_(call) {}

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
            multiply(chunk, queue.tiles_of(chunk));
            queue.pop();
            queue.fill(command);
            if (chunk.ends_task) {
                finish(*chunk.part, chunk.left, chunk.slot);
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
        const uint32_t rows = params_.activations.shape[1] * params_.activations.shape[2];
        for (uint32_t row = 0; row < rows; ++row) {
            any_nonfinite_ = any_nonfinite_ || is_nonfinite_row(row);
        }
        prepared_ = true;
    }

    [[nodiscard]] bool is_nonfinite_row(size_t row) const {
        const uint8_t* scales = activations_ + row * params_.row_bytes() + params_.scales_at();
        return has_nonfinite(reinterpret_cast<const float*>(scales),
                             params_.activations.shape[0] / 32);
    }

    void put(uint32_t row, const Position& at, const float* values) override {
        quantise_for_gemv(params_, values, at.column, at.count,
                          activations_ + size_t{row} * params_.row_bytes());
    }

    /// The sums have a row for each pass and token.
    [[nodiscard]] float* sums_of(size_t pass, size_t token) const {
        return sums_ + (pass * params_.token_block + token) * width_;
    }

    void multiply(const Chunk& chunk, const uint8_t* tiles) {
        if (chunk.starts_task) {
            fill(sums_, params_.sums.bytes / sizeof(float) - width_, 0);
        }
        if (chunk.type != type_) {
            type_ = chunk.type;
            micro_kernel_ = gemv_micro_kernel_for(type_);
        }
        const CodebookEntry* codebook =
            is_expanded(type_)
                ? call_.codebook(call_.tensor(chunk.part[params_.paired ? chunk.pass : 0].weight))
                : nullptr;
        const size_t first_row = params_.activations.shape[1] == 1 ? 0 : chunk.slot;
        const uint8_t* row = activations_ + first_row * params_.row_bytes();
        for (uint32_t token = 0; token < params_.token_block; ++token, row += params_.row_bytes()) {
            const uint8_t* of_blocks = row + chunk.first_column / 8;
            micro_kernel_({tiles, chunk.strips, chunk.blocks,
                           reinterpret_cast<const int8_t*>(row) + chunk.first_column,
                           reinterpret_cast<const float*>(of_blocks + params_.scales_at()),
                           reinterpret_cast<const int32_t*>(of_blocks + params_.sums_at()),
                           reinterpret_cast<const int16_t*>(of_blocks + params_.half_sums_at()),
                           sums_of(chunk.pass, token) + size_t{chunk.first_strip} * tile_rows,
                           codebook, call_.scratch<uint8_t>(params_.panel)});
            if (any_nonfinite_ && is_nonfinite_row(first_row + token)) {
                fill(sums_of(chunk.pass, token), width_, not_a_number);
            }
        }
    }

    void finish(const MatMulPart& part, uint32_t left, uint32_t slot) const {
        const Tensor output = call_.tensor(part.output);
        const uint32_t count = smaller(params_.task_columns, output.shape(0) - left);
        if (params_.mixes) {
            for (uint32_t each = 0; each <= slot; ++each) {
                float* sums = sums_of(each, 0);
                run_epilogue(call_, params_, part, {left, count, {0, each, 0, 0}}, sums, nullptr,
                             {Type::F32, reinterpret_cast<uint8_t*>(sums), sizeof(float)});
            }
            mix_slots(call_, params_, {left, count, {}}, sums_, slot + 1);
            return;
        }
        for (uint32_t token = 0; token < params_.token_block; ++token) {
            const Position at = position_of(slot + token, output.desc->shape, left, count);
            run_epilogue(call_, params_, part, at, sums_of(0, token),
                         params_.paired ? sums_of(1, token) : nullptr,
                         {output.type(), address_of(output, at), output.stride(0)});
        }
    }

    const Call& call_;
    const MatmulGemvKernel& params_ = call_.params<MatmulGemvKernel>();
    uint8_t* activations_ = call_.workspace();
    size_t width_ = params_.task_columns;
    float* sums_ =
        call_.scratch(params_.sums) + width_; ///< behind a row for the epilogue's operands
    bool prepared_ = false;
    bool any_nonfinite_ = false;
    Type type_ = Type::Count;
    GemvMicroKernel* micro_kernel_ = nullptr;
};

} // namespace

template <> void kernel<MatmulGemvKernel>(Call& call) {
    Gemv gemv(call);
    call.add_claimed(gemv.drain(call.weight_queue()));
    // Tasks are left only if a worker is absent, or a whole queue behind.
    WeightQueue stolen(call.run(), call.worker(), &call);
    gemv.drain(stolen);
}

} // namespace hexloom::HEXLOOM_ISA
