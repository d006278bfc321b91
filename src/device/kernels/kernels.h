#pragma once

#include "device/exec/call.h"

namespace hexloom::HEXLOOM_ISA {

using Kernel = void(Call& call);

Kernel rows_kernel;
Kernel matmul_kernel;
Kernel attention_kernel;
Kernel all_reduce_kernel;
Kernel fence_kernel;

inline Kernel* kernel_of(OpCode code) {
    switch (code) {
    case OpCode::Rows: return rows_kernel;
    case OpCode::MatMul: return matmul_kernel;
    case OpCode::Attention: return attention_kernel;
    case OpCode::AllReduce: return all_reduce_kernel;
    case OpCode::Fence: return fence_kernel;
    case OpCode::Count: break;
    }
    __builtin_unreachable();
}

WorkFunction work;

} // namespace hexloom::HEXLOOM_ISA
