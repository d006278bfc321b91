// Values become integer keys, of which the lowest is the best. Those that beat the bar are gathered
// as candidates. Whenever there are too many, they are sorted and cut, which lowers the bar; so for
// a few winners most of a long row costs one comparison for each vector.

#include "batch/plans/rows.h"
#include "device/exec/kernel.h"
#include "device/exec/target.h"
#include "device/kernels/rows/program.h"
#include "device/simd/shuffle.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Up to this many candidates, comparing all pairs beats four passes of counting.
constexpr uint32_t few_candidates = 32 * lanes;

/// A scalar load from the NPU's scratchpad stalls, so what a router needs is kept on the stack.
constexpr uint32_t most_cached_words = has_dma ? 1024 : 1;

struct Candidates {
    int32_t* keys;
    uint32_t* columns;
};

/// Below INT32_MAX, which is the bar at first.
HEXLOOM_INLINE I32 key_of(F32 value, bool descending) {
    const auto word = bits_as<I32>(bits(value));
    const I32 key = word ^ (word >> 31 & INT32_MAX) ^ (descending ? -1 : 0);
    return key + (key == INT32_MAX);
}

/// Each candidate's place is the number of those that go before it.
void sort_by_ranks(Candidates from, Candidates to, uint32_t count) {
    const I32 lane = lane_numbers();
    for (uint32_t first = 0; first < count; first += lanes) {
        const auto keys = read_as<I32>(from.keys + first);
        const uint32_t end = smaller(first + lanes, count);
        I32 rank{};
        for (uint32_t i = 0; i < first; ++i) {
            rank -= from.keys[i] <= keys;
        }
        for (uint32_t i = first; i < end; ++i) {
            rank -= (from.keys[i] < keys) |
                    ((from.keys[i] == keys) & (static_cast<int32_t>(i - first) < lane));
        }
        for (uint32_t i = end; i < count; ++i) {
            rank -= from.keys[i] < keys;
        }
        int32_t places[lanes];
        write_as(places, rank);
        for (uint32_t i = first; i < end; ++i) {
            to.keys[places[i - first]] = from.keys[i];
            to.columns[places[i - first]] = from.columns[i];
        }
    }
}

void sort_by_byte(Candidates from, Candidates to, uint32_t count, uint32_t shift) {
    const auto digit = [&](uint32_t i) HEXLOOM_LAMBDA {
        return (static_cast<uint32_t>(from.keys[i]) ^ 0x80000000U) >> shift & 0xFFU;
    };
    uint32_t ends[256] = {};
    for (uint32_t i = 0; i < count; ++i) {
        ++ends[digit(i)];
    }
    for (uint32_t i = 1; i < 256; ++i) {
        ends[i] += ends[i - 1];
    }
    for (uint32_t i = count; i-- > 0;) {
        const uint32_t place = --ends[digit(i)];
        to.keys[place] = from.keys[i];
        to.columns[place] = from.columns[i];
    }
}

class Sorter final : public RowSink {
public:
    explicit Sorter(const Call& call) : call_(call), params_(call.params<SortKernel>()) {
        auto* words = has_dma && params_.candidates.bytes <= sizeof cached_candidates_
                          ? cached_candidates_
                          : call.scratch<uint32_t>(params_.candidates);
        const size_t length = params_.candidates.bytes / 16;
        best_ = {reinterpret_cast<int32_t*>(words), words + length};
        spare_ = {reinterpret_cast<int32_t*>(words + 2 * length), words + 3 * length};
    }

    void put(uint32_t /*row*/, const Position& at, const float* values) override {
        if (at.column == 0) {
            count_ = 0;
            bar_ = INT32_MAX;
        }
        const float* scores = values;
        if (params_.bias != no_operand) {
            auto* biased = call_.scratch(params_.scores);
            elementwise_step(call_, {.op = StepOp::Add, .operand = params_.bias}, at, values,
                             biased, biased);
            scores = biased;
        }
        const bool descending = params_.descending;
        for_vectors(at.count, [&](uint32_t i, uint32_t count) HEXLOOM_LAMBDA {
            const I32 keys = key_of(load(scores + i, count), descending);
            if (any_lane(keys < bar_)) {
                admit(keys, at.column + i, count);
            }
        });
        if (at.column + at.count == params_.program.shape[0]) {
            cut();
            __builtin_memcpy(at.row_in(call_.tensor(params_.indices)), best_.columns,
                             size_t{params_.keep} * sizeof(uint32_t));
            if (params_.chosen != no_operand) {
                write_chosen(at, values);
            }
        }
    }

private:
    HEXLOOM_INLINE void admit(I32 keys, uint32_t column, uint32_t count) {
        int32_t each[lanes];
        write_as(each, keys);
        const Candidates best = best_;
        const int32_t bar = bar_;
        uint32_t total = count_;
        for (uint32_t i = 0; i < count; ++i) {
            best.keys[total] = each[i];
            best.columns[total] = column + i;
            total += each[i] < bar ? 1 : 0;
        }
        count_ = total;
        if (total >= params_.capacity) {
            cut();
        }
    }

    void cut() {
        for (uint32_t pass = 0; pass < (count_ <= few_candidates ? 1 : 4); ++pass) {
            if (count_ <= few_candidates) {
                sort_by_ranks(best_, spare_, count_);
            } else {
                sort_by_byte(best_, spare_, count_, 8 * pass);
            }
            const Candidates sorted = spare_;
            spare_ = best_;
            best_ = sorted;
        }
        count_ = params_.keep;
        bar_ = best_.keys[count_ - 1];
    }

    /// `values` is the whole row.
    void write_chosen(Position at, const float* values) const {
        const Tensor chosen = call_.tensor(params_.chosen);
        auto* out = reinterpret_cast<float*>(at.row_in(chosen));
        alignas(vector_bytes) float cached_row[most_cached_words];
        if (has_dma && at.count <= most_cached_words) {
            copy_floats(values, cached_row, at.count);
            values = cached_row;
        }
        at.count = chosen.shape(0);
        for (uint32_t i = 0; i < at.count; ++i) {
            out[i] = values[best_.columns[i]];
        }
#pragma GCC unroll 1
        for (const Step& step : params_.epilogue) {
            run_step(call_, step, at, chosen.shape(2), out, out, nullptr);
        }
    }

    alignas(vector_bytes) uint32_t cached_candidates_[most_cached_words];
    const Call& call_;
    const SortKernel& params_;
    Candidates best_{};
    Candidates spare_{};
    uint32_t count_ = 0;
    int32_t bar_ = INT32_MAX;
};

} // namespace

template <> void kernel<SortKernel>(Call& call) {
    const auto& params = call.params<SortKernel>();
    Sorter sorter(call);
    for (uint32_t task = 0; call.next(task);) {
        run_program_task(call, params.program, params.pieces, task, sorter);
    }
}

} // namespace hexloom::HEXLOOM_ISA
