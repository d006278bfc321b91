#pragma once

#include "batch/codebook.h"
#include "device/kernels/matmul/weight_sources.h"

namespace hexloom::HEXLOOM_ISA {

/// Expands a span of tiles, of a type of quant/expanded_formats.h, into a panel of its shape. For
/// NVFP4 the panel's factors are the bits of the steps.
using Expand = void(const uint8_t* tiles, uint32_t columns, const CodebookEntry* codebook,
                    Panel& panel);

Expand* expansion_of(Type type);

} // namespace hexloom::HEXLOOM_ISA
