#pragma once

#include "device/exec/call.h"

namespace hexloom::HEXLOOM_ISA {

/// A matmul whose plan uses the matrix unit. Only builds with matrix kernels have it.
void gemm_kernel(Call& call);

} // namespace hexloom::HEXLOOM_ISA
