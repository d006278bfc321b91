// The recurrence, token by token. The state is read once and written once for each, four rows at a
// time, and lies in the snapshots meanwhile.

#include "device/exec/kernel.h"
#include "device/exec/stream.h"
#include "device/kernels/recurrent/head.h"
#include "device/simd/math.h"
#include "device/simd/shuffle.h"
#include "device/simd/subnormals.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

void advance(const Head& head, uint32_t token, float* decay, const float* from, float* to) {
    const F32 rate = head.rate_and_decay(token, decay);
    const uint32_t width = head.width;
    if (head.gates == 1) {
        fill(decay, width, decay[0]);
    }
    const float* key = head.key.at(token);
    const float* query = head.query.at(token);
    for (uint32_t top = 0; top < head.rows; top += 4) {
        // Past the last row, that row is done again: all four are loaded before any is stored.
        const uint32_t rows = smaller(4U, head.rows - top);
        size_t start[4];
        F32 sums[4];
        unrolled<4>([&](uint32_t r) HEXLOOM_LAMBDA {
            start[r] = size_t{top + smaller(r, rows - 1)} * width;
            sums[r] = 0.0F;
        });
        F32 wanted = load(head.value.at(token) + top, rows);
        if (head.params.delta_rule) {
            for_vectors(width, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
                const F32 decayed = load(key + at, count) * load(decay + at, count);
                unrolled<4>([&](int r) HEXLOOM_LAMBDA {
                    sums[r] = fma(load(from + start[r] + at, count), decayed, sums[r]);
                });
            });
            wanted = wanted - four_lane_sums(sums[0], sums[1], sums[2], sums[3]);
        }
        float each[lanes];
        store(each, wanted * rate);
        F32 update[4];
        unrolled<4>([&](uint32_t r) HEXLOOM_LAMBDA {
            update[r] = each[smaller(r, rows - 1)];
            sums[r] = 0.0F;
        });
        for_vectors(width, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
            prefetch(reinterpret_cast<const uint8_t*>(from + start[3] + width), size_t{at} * 16,
                     4 * vector_bytes);
            F32 state[4];
            unrolled<4>([&](int r) HEXLOOM_LAMBDA {
                state[r] = fma(load(key + at, count), update[r],
                               load(from + start[r] + at, count) * load(decay + at, count));
                sums[r] = fma(state[r], load(query + at, count), sums[r]);
            });
            unrolled<4>([&](int r) HEXLOOM_LAMBDA { store(to + start[r] + at, state[r], count); });
        });
        store(head.output.at(token) + top,
              four_lane_sums(sums[0], sums[1], sums[2], sums[3]) * head.params.scale, rows);
    }
}

void run_task(const Call& call, const RecurrenceParams& params, uint32_t task) {
    const Tensor value = call.tensor(params.value);
    const Tensor state = call.tensor(params.state);
    const Tensor snapshots = call.tensor(params.snapshots);
    const Span rows = take_block(task, params.task_rows, value.shape(0));
    const uint32_t top = rows.first;
    const uint32_t number = take_index(task, value.shape(1));
    const uint32_t sequence = task;

    // The delta net's heads take the keys in turn; the scan's share them with their neighbours.
    const auto series = [&](Operand operand, size_t first = 0) {
        const Tensor tensor = call.tensor(operand);
        const uint32_t own = params.delta_rule ? number % tensor.shape(1)
                                               : number / (value.shape(1) / tensor.shape(1));
        return Head::Series{tensor.row(own, 0, sequence / (value.shape(3) / tensor.shape(3))) +
                                first * sizeof(float),
                            tensor.shape(2) > 1 ? tensor.stride(2) : 0};
    };
    const Head head{.params = params,
                    .width = state.shape(0),
                    .rows = rows.count,
                    .gates = call.tensor(params.gate).shape(0),
                    .query = series(params.query),
                    .key = series(params.key),
                    .gate = series(params.gate),
                    .rate = series(params.rate),
                    .value = series(params.value, top),
                    .output = series(params.output, top)};

    const Tensor index = call.tensor(params.state_index);
    const uint32_t place = index ? read_as<uint32_t>(index.row(sequence)) : sequence;
    if (place >= state.shape(3)) {
        call.fail(Status::BadIndex);
        return;
    }
    const uint32_t tokens = value.shape(2);
    const auto after = [&](uint32_t token) {
        const uint32_t age = smaller(tokens - 1 - token, snapshots.shape(3) - 1);
        return snapshots.row<float>(number * value.shape(0) + top, sequence, age);
    };
    const auto* from = state.row<float>(top, number, place);
    prefetch_rows({state.row(top, number, place), head.rows, head.width * uint32_t{sizeof(float)},
                   state.stride(1)});
    if (params.chunked_tokens > 0) {
        recur_in_chunks(call, head, params.chunked_tokens, from, after(params.chunked_tokens - 1));
        from = after(params.chunked_tokens - 1);
    }
    for (uint32_t token = params.chunked_tokens; token < tokens; from = after(token++)) {
        advance(head, token, call.scratch(params.decay), from, after(token));
    }
}

} // namespace

float Head::rate_and_decay(uint32_t token, float* decay) const {
    const float given = *rate.at(token);
    const float own = params.delta_rule ? given : first_lane(softplus(given));
    const F32 factor = params.delta_rule ? 1 : own;
    // A gate of minus infinity forgets all, and so does any below this bound.
    transform(gate.at(token), decay, gates,
              [&](F32 x) HEXLOOM_LAMBDA { return exp(max(-1e30F, x) * factor); });
    return own;
}

template <> void kernel<RecurrenceKernel>(Call& call) {
    const SubnormalsAsZero flushed;
    each_task(call, run_task);
}

template <> void kernel<RecurrenceChunkedKernel>(Call& call) { kernel<RecurrenceKernel>(call); }
template <> void kernel<RecurrenceHmxKernel>(Call& call) { kernel<RecurrenceKernel>(call); }

} // namespace hexloom::HEXLOOM_ISA
