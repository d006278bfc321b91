#pragma once

#include "device/kernels/matmul/micro_kernel.h"
#include "device/kernels/matmul/strip.h"
#include "device/kernels/products/vector/products.h"

namespace hexloom::HEXLOOM_ISA {

/// Calls product(records, first vector of rows, sums) for each register block of tokens and rows.
template <class Product>
HEXLOOM_INLINE void over_panel(const Strip& strip, uint32_t span, const Product& product,
                               uint32_t first_token = 0) {
    const auto block = [&]<int Tokens>(Constant<Tokens> tokens, uint32_t first) HEXLOOM_LAMBDA {
        const uint8_t* records[Tokens];
        unrolled<Tokens>([&](uint32_t t)
                             HEXLOOM_LAMBDA { records[t] = strip.record(first + t, span); });
#pragma GCC unroll 1
        for (size_t pass = 0; pass < tile_vectors / panel_pass_vectors; ++pass) {
            product(tokens, records, pass * panel_pass_vectors,
                    strip.sums + first * strip.sums_stride);
        }
    };
    in_blocks<4, 1>(strip.tokens, block, first_token);
}

} // namespace hexloom::HEXLOOM_ISA
