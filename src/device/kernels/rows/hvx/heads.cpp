// Rope and cache writes for a prompt, a token at a time.

#include "device/kernels/rows/hvx/heads.h"

#include "device/kernels/quant/convert.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// What the steps before a rope may leave to it: a factor for each head, and one for each column.
struct Deferred {
    const float* heads = nullptr;
    const float* columns = nullptr;
};

/// As `rope_step`, in place, where all that turns is whole vectors.
template <bool Scales>
void rope_heads(const RopeParams& rope, const float* angles, Deferred factors, F32* values,
                size_t pitch, uint32_t heads) {
    const bool neighbours = rope.mode == RopeMode::Normal;
    const size_t vectors = (neighbours ? 2 : 1) * rope.pairs / lanes;
    const auto turned = [&](size_t head, F32 x, F32 by, F32 y, F32 other) HEXLOOM_LAMBDA {
        const Unrounded sum = product(x, by) + product(y, other);
        return rounded(Scales ? sum * unrounded(factors.heads[head]) : sum);
    };
    for (size_t v = 0; v < vectors; ++v) {
        const F32 cosine = load(angles + v * lanes);
        const F32 sine = load(angles + size_t{2} * rope.pairs + v * lanes);
        F32 own[2] = {cosine, cosine};
        F32 across[2] = {neighbours ? sine : -sine, sine};
        if (factors.columns != nullptr) {
            const F32 lower = load(factors.columns + v * lanes);
            const F32 upper =
                neighbours ? exchange<1>(lower) : load(factors.columns + (v + vectors) * lanes);
            own[0] = own[0] * lower;
            own[1] = own[1] * upper;
            across[0] = across[0] * upper;
            across[1] = across[1] * lower;
        }
        F32* first = values + rope.first / lanes + v;
        const auto within = [&]<int N>(Constant<N>, size_t head) HEXLOOM_LAMBDA {
            F32* at = first + head * pitch;
            store_group<N>(at, pitch, [&](size_t i) HEXLOOM_LAMBDA {
                return turned(head + i, at[i * pitch], own[0], exchange<1>(at[i * pitch]),
                              across[0]);
            });
        };
        const auto between = [&]<int N>(Constant<N>, size_t head) HEXLOOM_LAMBDA {
            F32* at = first + head * pitch;
            FloatPair x[N];
            unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
                const F32 lower = at[i * pitch];
                const F32 upper = at[i * pitch + vectors];
                x[i] = {turned(head + i, lower, own[0], upper, across[0]),
                        turned(head + i, upper, own[1], lower, across[1])};
            });
            unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
                at[i * pitch] = x[i].even;
                at[i * pitch + vectors] = x[i].odd;
            });
        };
        neighbours ? in_blocks<8, 1>(heads, within) : in_blocks<4, 1>(heads, between);
    }
}

/// What an RMS norm multiplies each head by. False if some head takes more care.
bool find_head_factors(const Step& step, const F32* values, uint32_t pitch, uint32_t heads,
                       float* factors) {
    constexpr int group = 8;
    for (uint32_t first = 0; first < heads; first += lanes) {
        F32 squares = 0.0F; // a lane for each head
        for (uint32_t at = align_up(smaller(lanes, heads - first), group); at > 0;) {
            at -= group;
            const F32* rows[group];
            F32 sums[group];
            unrolled<group>([&](uint32_t i) HEXLOOM_LAMBDA {
                rows[i] = values + size_t{smaller(first + at + i, heads - 1)} * pitch;
                sums[i] = 0.0F;
            });
            in_blocks<4, 2, 1>(pitch, [&]<int N>(Constant<N>, uint32_t v) HEXLOOM_LAMBDA {
                unrolled<group>([&](size_t i) HEXLOOM_LAMBDA {
                    const F32* x = rows[i] + v;
                    Unrounded sum = product(x[0], x[0]) + sums[i];
                    unrolled<N - 1>(
                        [&](size_t j) HEXLOOM_LAMBDA { sum = sum + product(x[j + 1], x[j + 1]); });
                    sums[i] = rounded(sum);
                });
            });
            squares = first_lanes_or(fold_sums<group, 4>(sums), at + group, squares);
        }
        F32 some;
        if (!find_rms_factor(step, pitch * lanes, squares, some) ||
            any_lane(bits(abs(squares)) >= bits(0x1p100F))) {
            return false;
        }
        store(factors + first, some);
    }
    return true;
}

/// From step `first` to before `end`.
void run_steps(const Call& call, const HeadsParams& params, uint32_t first, uint32_t end,
               Position at, float* values) {
    const RowProgram& program = params.program;
    const uint32_t width = program.shape[0];
    const uint32_t heads = params.token_axis == 1 ? 1 : program.shape[1];
    auto* vectors = reinterpret_cast<F32*>(values);
    float* buffer = call.scratch(params.pieces.scratch.operand);
    // Scalar code writes and reads these, which in the scratchpad would stall it.
    alignas(vector_bytes) float room[angles_of_a_pair * max_head_pairs];
    alignas(vector_bytes) float factors[most_quick_heads];
    const auto is_one_row = [&](const Step& step) {
        const Tensor operand = is_binary(step.op) ? call.tensor(step.operand) : Tensor{};
        return operand && operand.shape(0) == width && operand.shape(1) == 1;
    };
    const auto turns_all = [&](const Step* step) {
        return step != program.steps.end() && step->op == StepOp::Rope &&
               2 * program.rope.pairs == width;
    };
    const auto weighs_for_rope = [&](const Step* step) {
        return step != program.steps.end() && step->op == StepOp::Mul && turns_all(step + 1) &&
               is_one_row(*step);
    };
    Deferred deferred;
    for (uint32_t number = first; number < end; ++number) {
        const Step& step = program.steps.at[number];
        if (step.op == StepOp::Rope) {
            const float* angles =
                rope_angles(call, step, program.rope, at.index[2], program.shape[2], room);
            (deferred.heads != nullptr ? rope_heads<true>
                                       : rope_heads<false>)(program.rope, angles, deferred, vectors,
                                                            width / lanes, heads);
            deferred = {};
        } else if (step.op == StepOp::RmsNorm && heads <= most_quick_heads &&
                   find_head_factors(step, vectors, width / lanes, heads, factors)) {
            deferred.heads = turns_all(&step + 1) || weighs_for_rope(&step + 1) ? factors : nullptr;
            for (size_t head = 0; deferred.heads == nullptr && head < heads; ++head) {
                scale_floats(values + head * width, values + head * width, width, factors[head]);
            }
        } else if (step.op == StepOp::Hadamard) {
            hadamard_step(step, heads * width, values, values);
        } else if (weighs_for_rope(&step)) {
            deferred.columns = operand_values(call.tensor(step.operand), at, buffer);
        } else if (is_one_row(step)) { // all heads meet the same row, so one step takes them all
            const float* row = operand_values(call.tensor(step.operand), at, buffer);
            for (size_t v = 0; v < width / lanes; ++v) {
                const F32 some = load(row + v * lanes);
                for (size_t head = 0; head < heads; ++head) {
                    reinterpret_cast<F32*>(buffer + head * width)[v] = some;
                }
            }
            flat_step(step, values, buffer, heads * width, values);
        } else {
            for (Position in = at; in.index[1] < heads; ++in.index[1]) {
                float* head = values + size_t{in.index[1]} * width;
                needs_whole_row(step.op) ? norm_step(step, width, head, head)
                                         : elementwise_step(call, step, in, head, head, buffer);
            }
        }
    }
}

/// Those of a table, where a token's cosines and its sines each start half a row.
void prefetch_angles(const Call& call, const RowProgram& program, Span tokens) {
    for (const Step& step : program.steps) {
        if (step.op == StepOp::Rope && program.rope.has_table != 0) {
            const Tensor table = call.tensor(step.operand);
            const uint32_t used =
                program.rope.pairs * (program.rope.mode == RopeMode::Normal ? 2 : 1);
            prefetch_rows({table.row(tokens.first), 2 * tokens.count,
                           used * uint32_t{sizeof(float)}, table.stride(1) / 2});
        }
    }
}

} // namespace

// A task's tokens come in together while the task before runs, and each leaves as soon as it is
// done.
template <> void kernel<RowsHeadsKernel>(Call& call) {
    uint32_t task = 0;
    if (!call.next(task)) {
        return;
    }
    const auto& params = call.params<HeadsParams>();
    if (params.flushes != 0 && call.arrives_last(HeadsWorkers, 1)) { // and so first
        call.platform().sync_cache(nullptr, 0);
        __atomic_store_n(call.counter(HeadsCacheIsClean), 1, __ATOMIC_RELEASE);
    }
    const RowProgram& program = params.program;
    const Tensor source = call.tensor(program.source.tensor);
    const Tensor sink = call.tensor(params.sink.tensor);
    const uint32_t floats = params.pieces.chunk;
    const uint32_t bytes = floats * uint32_t{sizeof(float)};
    const size_t stride = source.stride(static_cast<int>(params.token_axis));
    const auto slot = [&](size_t turn) {
        return call.scratch(params.pieces.scratch.value) +
               turn % 2 * params.pieces.per_task * floats;
    };
    Span next{};
    const auto fetch = [&](size_t turn) {
        next = block_of(task, params.pieces.per_task, params.pieces.count);
        const bool clean = params.flushes != 0 &&
                           __atomic_load_n(call.counter(HeadsCacheIsClean), __ATOMIC_ACQUIRE) != 0;
        prefetch_angles(call, program, next);
        return fetch_tokens(call, params.factors,
                            {source.data, params.pieces.count, bytes, stride, clean}, next,
                            reinterpret_cast<uint8_t*>(slot(turn)));
    };
    CopyTicket ticket = fetch(0);
    HalvesHeads halves(call, params);
    const bool rotates = rotates_as_it_writes(program, sink.type());
    const uint32_t steps = program.steps.count - (rotates ? 1 : 0);
    for (size_t turn = 0, more = 1; more != 0; ++turn) {
        const Span tokens = next;
        const bool in_halves = halves.start_panel(tokens.first);
        call.finish_copy(ticket); // so the other slot is free, too
        more = call.next(task) ? 1 : 0;
        ticket = more != 0 ? fetch(turn + 1) : ticket;
        float* values = slot(turn);
        const uint32_t end = tokens.first + tokens.count;
        for (uint32_t token = tokens.first, done = 0; token < end; ++token, values += floats) {
            if (in_halves && token % 2 == 0) {
                done = halves.take_pair(token, smaller(token + 1, end - 1),
                                        reinterpret_cast<F32*>(values));
            }
            Position at{0, program.shape[0], {0, 0, 0, 0}};
            at.index[1] = params.token_axis == 1 ? token : 0;
            at.index[2] = params.token_axis == 1 ? 0 : token;
            if (done < steps) {
                run_steps(call, params, done, steps, at, values);
            }
            if (!look_up(call, params.sink, sink, at)) {
                break;
            }
            if (sink.type() == Type::F32) {
                ticket = call.start_copy({reinterpret_cast<uint8_t*>(values), 1, bytes, bytes},
                                         at.row_in(sink), bytes);
            } else if (rotates) {
                write_rotated(program.steps.back(), sink.type(), values, floats, at.row_in(sink));
            } else {
                from_floats(sink.type(), values, floats, at.row_in(sink), sink.stride(0));
            }
        }
    }
    call.finish_copy(ticket);
}

template <> void kernel<AnglesKernel>(Call& call) {
    const auto& params = call.params<AnglesKernel>();
    const Step step{.op = StepOp::Rope, .operand = params.positions, .second = params.factors};
    for (uint32_t task = 0; call.next(task);) {
        const Tensor table = call.tensor(params.output);
        const Span tokens = block_of(task, angle_task_tokens, table.shape(1));
        for (uint32_t token = tokens.first; token < tokens.first + tokens.count; ++token) {
            rope_angles(call, step, params.rope, token, table.shape(1), table.row<float>(token));
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
