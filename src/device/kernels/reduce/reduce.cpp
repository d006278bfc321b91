#include "batch/plans/rows.h"

#include "device/exec/kernel.h"
#include "device/kernels/layout/tile.h"
#include "device/kernels/rows/program.h"
#include "device/simd/long_sum.h"
#include "device/simd/math.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

template <uint32_t Distance> constexpr uint32_t shifted_up(uint32_t i) {
    return i < Distance ? lanes : i - Distance;
}
constexpr uint32_t last_lane(uint32_t /*i*/) { return lanes - 1; }

template <uint32_t Distance = 1> HEXLOOM_INLINE F32 running_sum(F32 a) {
    if constexpr (Distance < lanes) {
        return running_sum<Distance * 2>(a + shuffle<shifted_up<Distance>>(a, 0.0F));
    } else {
        return a;
    }
}

/// But for a total, a task has whole rows.
class Reducer final : public RowSink {
public:
    explicit Reducer(const Call& call)
        : params_(call.params<ReduceParams>()), output_(call.tensor(params_.output)) {}

    void put(uint32_t /*row*/, const Position& at, const float* values) override {
        const ReduceKind kind = params_.kind;
        if (at.column == 0 && kind != ReduceKind::Total) {
            sum_ = {};
            highest_ = -infinity;
            best_ = 0;
        }
        if (kind == ReduceKind::RunningSum) {
            accumulate(values, at.count, reinterpret_cast<float*>(address_of(output_, at)));
            return;
        }
        if (kind == ReduceKind::ArgMax) {
            find_best(at, values);
        } else {
            sum_.add(sum_of(values, at.count));
        }
        const uint32_t width = params_.program.shape[0];
        if (at.column + at.count < width || kind == ReduceKind::Total) {
            return;
        }
        if (kind == ReduceKind::ArgMax) {
            write_as(at.row_in(output_), best_);
        } else {
            write_as(at.row_in(output_),
                     kind == ReduceKind::Mean ? sum() / static_cast<float>(width) : sum());
        }
    }

    [[nodiscard]] float sum() const { return sum_.value(); }

private:
    void accumulate(const float* values, uint32_t elements, float* out) {
        constexpr uint32_t run = lanes * short_sum_terms;
        for (uint32_t first = 0; first < elements; first += run) {
            const F32 earlier_runs = sum();
            F32 before = 0.0F;
            for_vectors(smaller(run, elements - first),
                        [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
                            const F32 sums = running_sum(load(values + first + at, count));
                            store(out + first + at, (sums + before) + earlier_runs, count);
                            before = before + shuffle<last_lane>(sums, sums);
                        });
            sum_.add(first_lane(before));
        }
    }

    void find_best(const Position& at, const float* values) {
        F32 highest = -infinity;
        for_vectors(at.count, [&](uint32_t i, uint32_t count) HEXLOOM_LAMBDA {
            highest = max(first_lanes_or(load(values + i, count), count, -infinity), highest);
        });
        const float top = first_lane(lane_max(highest));
        for (uint32_t i = at.count; top >= highest_ && i-- > 0;) {
            if (values[i] == top) {
                highest_ = top;
                best_ = at.column + i;
                return;
            }
        }
    }

    const ReduceParams& params_;
    Tensor output_;
    LongSum sum_;
    float highest_ = 0;
    uint32_t best_ = 0;
};

/// Turns the rows into columns, and adds those.
void sum_short_rows(const Call& call, const ReduceParams& params, uint32_t task) {
    const Tensor source = call.tensor(params.program.source.tensor);
    const Tensor output = call.tensor(params.output);
    auto* turned = call.scratch(params.pieces.scratch.value);
    each_run_of_rows(params.program, params.pieces, task, [&](const Position& at, uint32_t rows) {
        read_tile(source.type(), {at.row_in(source), source.stride(1), source.stride(0)}, turned,
                  rows, rows, at.count);
        auto* sums = reinterpret_cast<float*>(at.row_in(output));
        for_vectors(rows, [&](uint32_t row, uint32_t count) HEXLOOM_LAMBDA {
            F32 sum = load(turned + row, count);
            for (size_t column = 1; column < at.count; ++column) {
                sum = sum + load(turned + column * rows + row, count);
            }
            store(sums + row, sum, count);
        });
    });
}

} // namespace

template <> void kernel<ReduceShortKernel>(Call& call) { each_task(call, sum_short_rows); }

template <> void kernel<ReduceKernel>(Call& call) {
    const auto& params = call.params<ReduceParams>();
    for (uint32_t task = 0; call.next(task);) {
        Reducer reducer(call);
        run_program_task(call, params.program, params.pieces, task, reducer);
        if (params.kind == ReduceKind::Total) {
            auto* sums = reinterpret_cast<float*>(call.workspace());
            sums[task] = reducer.sum();
            const uint32_t tasks = params.pieces.tasks();
            if (call.arrives_last(0, tasks)) {
                write_as(call.tensor(params.output).data, sum_of(sums, tasks));
            }
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
