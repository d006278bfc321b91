#pragma once

// The table of kernels. A row names an op, a plan and the unit that it needs, and has two halves:
//
//   define<Row>    in host/kernels: its name, its solver, its cost and its known answer
//   kernel<Row>    in device/kernels: its entry point
//
// A command carries its row's position and the bytes of its type. Nothing else lists the kernels,
// and a build that lacks either half of a row fails.

#include "batch/plans/collective.h"
#include "batch/plans/hmx_decode.h"
#include "batch/plans/hmx_gemm.h"
#include "batch/plans/hmx_prefill.h"
#include "batch/plans/hmx_shared.h"
#include "batch/plans/hmx_wide.h"
#include "batch/plans/hvx_gemv.h"
#include "batch/plans/move.h"
#include "batch/plans/recurrent.h"
#include "batch/plans/window.h"

namespace hexloom {

// clang-format off
using KernelTable = Table<
    RowsKernel, RowsShortKernel, RowsSingleKernel, RowsHeadsKernel, AnglesKernel,
    MatmulKernel, MatmulAmxKernel, MatmulFloatDotsKernel, MatmulFloatPanelsKernel,
    MatmulFloatStripsKernel, MatmulGemvKernel, MatmulGemvHmxKernel, MatmulGemvHalvesKernel,
    MatmulHmxKernel, MatmulHmxExactKernel, MatmulHmxInt8Kernel, MatmulHmxInt16Kernel,
    MatmulHmxWideKernel, MatmulHmxF32Kernel,
    DecodeKernel, DecodeHmxKernel, PrefillKernel, PrefillHmxPanelsKernel, PrefillHmxKernel,
    PrefillHmxInt8Kernel, PrefillHmxSharedKernel, RankKeysKernel, IndexerKernel, IndexerHmxKernel,
    MoveKernel, ReduceKernel, ReduceShortKernel, SortKernel,
    ShortConvKernel, RecurrenceKernel, RecurrenceChunkedKernel, RecurrenceHmxKernel,
    LinearAttentionKernel, SolveTriKernel,
    WindowKernel, WindowTapsKernel, WindowChannelsKernel, ConvolutionKernel, ConvolutionHmxKernel,
    ResampleKernel,
    RampKernel, TimestepKernel, WeightedSumKernel, SinkhornKernel, OverlapAddKernel, TopKMaskKernel,
    AllReduceKernel, FenceKernel>;
// clang-format on

template <class Wanted, class... Rows> constexpr KernelCode position_in(Table<Rows...> /*table*/) {
    constexpr bool same[] = {__is_same(Wanted, Rows)...};
    uint8_t position = 0;
    while (!same[position]) {
        ++position;
    }
    return static_cast<KernelCode>(position);
}

template <class Wanted> inline constexpr KernelCode code_of = position_in<Wanted>(KernelTable{});

/// Whether the row with this code has a plan of that type.
template <class Plan, class... Rows>
constexpr bool has_plan(Table<Rows...> /*table*/, KernelCode code) {
    uint32_t position = 0;
    return ((position++ == static_cast<uint32_t>(code) && __is_same(Plan, typename Rows::Plan)) ||
            ...);
}

} // namespace hexloom
