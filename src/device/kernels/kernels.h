#pragma once

#include "device/exec/call.h"

namespace hexloom::HEXLOOM_ISA {

using Kernel = void(Call& call);

Kernel rows_kernel;
Kernel matmul_kernel;
Kernel attention_kernel;
Kernel all_reduce_kernel;
Kernel fence_kernel;
Kernel move_kernel;
Kernel reduce_kernel;
Kernel sort_kernel;
Kernel short_conv_kernel;
Kernel recurrence_kernel;
Kernel solve_tri_kernel;
Kernel window_kernel;
Kernel convolution_kernel;
Kernel resample_kernel;

inline Kernel* kernel_of(OpCode code) {
    switch (code) {
    case OpCode::Rows: return rows_kernel;
    case OpCode::MatMul: return matmul_kernel;
    case OpCode::Attention: return attention_kernel;
    case OpCode::AllReduce: return all_reduce_kernel;
    case OpCode::Fence: return fence_kernel;
    case OpCode::Move: return move_kernel;
    case OpCode::Reduce: return reduce_kernel;
    case OpCode::Sort: return sort_kernel;
    case OpCode::ShortConv: return short_conv_kernel;
    case OpCode::Recurrence: return recurrence_kernel;
    case OpCode::SolveTri: return solve_tri_kernel;
    case OpCode::Window: return window_kernel;
    case OpCode::Convolution: return convolution_kernel;
    case OpCode::Resample: return resample_kernel;
    case OpCode::Count: break;
    }
    __builtin_unreachable();
}

WorkFunction work;

} // namespace hexloom::HEXLOOM_ISA
