// Rope for a prompt, a token at a time; see batch/plans/rows.h.

#include "device/exec/kernel.h"
#include "device/exec/stream.h"
#include "device/kernels/quant/convert.h"
#include "device/kernels/rows/program.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// As `rope_step`, in place, where all that turns is whole vectors.
void rope_heads(const RopeParams& rope, const float* angles, F32* values, size_t pitch,
                uint32_t heads) {
    const bool neighbours = rope.mode == RopeMode::Normal;
    const size_t vectors = (neighbours ? 2 : 1) * rope.pairs / lanes;
    for (size_t v = 0; v < vectors; ++v) {
        const F32 cosine = load(angles + v * lanes);
        const F32 sine = load(angles + size_t{2} * rope.pairs + v * lanes);
        F32* first = values + rope.first / lanes + v;
        const auto within = [&]<int N>(Constant<N>, size_t head) HEXLOOM_LAMBDA {
            F32* at = first + head * pitch;
            U32 x[N];
            unrolled<N>([&](size_t i) HEXLOOM_LAMBDA { x[i] = bits(at[i * pitch]); });
            unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
                at[i * pitch] = fma(from_bits(x[i]), cosine, exchange<1>(from_bits(x[i])) * sine);
            });
        };
        const auto between = [&]<int N>(Constant<N>, size_t head) HEXLOOM_LAMBDA {
            F32* at = first + head * pitch;
            FloatPair x[N];
            unrolled<N>([&](size_t i)
                            HEXLOOM_LAMBDA { x[i] = {at[i * pitch], at[i * pitch + vectors]}; });
            unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
                at[i * pitch] = fma(x[i].even, cosine, -(x[i].odd * sine));
                at[i * pitch + vectors] = fma(x[i].odd, cosine, x[i].even * sine);
            });
        };
        neighbours ? in_blocks<4, 1>(heads, within) : in_blocks<4, 1>(heads, between);
    }
}

void run_steps(const Call& call, const RowsParams& params, Position at, float* values) {
    const RowProgram& program = params.program;
    const size_t width = program.shape[0];
    for (const Step& step : program.steps) {
        if (step.op == StepOp::Rope) {
            // Scalar code writes and reads these, which in the scratchpad would stall it.
            alignas(vector_bytes) float angles[4 * max_head_pairs];
            rope_angles(call, step, program.rope, at.index[2], program.shape[2], angles);
            rope_heads(program.rope, angles, reinterpret_cast<F32*>(values), width / lanes,
                       program.shape[1]);
            continue;
        }
        const uint32_t heads = program.shape[1];
        if (step.op == StepOp::Hadamard) {
            hadamard_step(step, heads * at.count, values, values);
            continue;
        }
        if (needs_whole_row(step.op)) {
            norm_heads(step, width, heads, values);
            continue;
        }
        float* buffer = call.scratch(params.pieces.scratch.operand);
        const Tensor operand = is_binary(step.op) ? call.tensor(step.operand) : Tensor{};
        if (operand && operand.shape(0) == width && operand.shape(1) == 1) {
            // All heads meet the same row, so one step takes them all.
            const float* row = operand_values(operand, at, buffer);
            for (size_t v = 0; v < width / lanes; ++v) {
                const F32 some = load(row + v * lanes);
                for (size_t head = 0; head < heads; ++head) {
                    reinterpret_cast<F32*>(buffer + head * width)[v] = some;
                }
            }
            flat_step(step, values, buffer, heads * at.count, values);
            continue;
        }
        for (Position in = at; in.index[1] < heads; ++in.index[1]) {
            float* head = values + in.index[1] * width;
            elementwise_step(call, step, in, head, head, buffer);
        }
    }
}

// A task's tokens come in together, and each leaves as soon as it is done.
void run_heads(const Call& call, const RowsParams& params, uint32_t task) {
    const RowProgram& program = params.program;
    const Tensor source = call.tensor(program.source.tensor);
    const Tensor sink = call.tensor(params.sink.tensor);
    const uint32_t heads = program.shape[1];
    const uint32_t floats = heads * program.shape[0];
    const uint32_t bytes = floats * uint32_t{sizeof(float)};
    const auto [first, tokens] = block_of(task, params.pieces.per_task, params.pieces.count);
    float* values = call.scratch(params.pieces.scratch.value);
    CopyTicket ticket =
        call.start_copy({source.row(0, first), tokens, bytes, source.stride(2)}, values, bytes);
    call.finish_copy(ticket);
    for (uint32_t token = first; token < first + tokens; ++token, values += floats) {
        Position at{0, program.shape[0], {0, 0, token, 0}};
        run_steps(call, params, at, values);
        if (!look_up(call, params.sink, sink, at)) {
            break;
        }
        if (sink.type() == Type::F32) {
            ticket = call.start_copy({reinterpret_cast<uint8_t*>(values), 1, bytes, bytes},
                                     at.row_in(sink), bytes);
        } else {
            from_floats(sink.type(), values, floats, at.row_in(sink), sink.stride(0));
        }
    }
    call.finish_copy(ticket);
}

} // namespace

template <> void kernel<RowsHeadsKernel>(Call& call) { each_task(call, run_heads); }

} // namespace hexloom::HEXLOOM_ISA
