#pragma once

#include "batch/plans/rows.h"
#include "device/exec/call.h"

namespace hexloom::HEXLOOM_ISA {

/// As `norm_step` on each of some neighbouring heads of whole vectors, in place.
void norm_heads(const Step& step, uint32_t width, uint32_t heads, float* values);

} // namespace hexloom::HEXLOOM_ISA
