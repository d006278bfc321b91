#pragma once

#include "host/solve/solve.h"

namespace hexloom {

/// The GEMV of batch/plans/hvx_gemv.h, if the machine has DMA and the op suits it. The choice, and
/// all that orders a sum, depend on the op and on the whole scratchpad, never on the workers.
std::optional<Solved<MatMulTiling>> solve_gemv(const Op& op, const MatMulOp& params,
                                               const Machine& machine);

} // namespace hexloom
