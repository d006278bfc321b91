#pragma once

// A span against 16 tokens at a time, on AMX. The unit makes only the exact integer sums, and the
// micro-kernel finishes them as it does its own. So the results have the vector kernels' bits.
//
// The unit and the vector pipes work at once only if their instructions are finely mixed, and none
// waits for a result that is just being made. So the work goes in stages of eight steps. A step
// stores earlier sums, starts its own products, and finishes two tokens of an earlier stage:
//
//   multiply   AAAAAAAABBBBBBBBCCCCCCCC
//   store        AAAAAAAABBBBBBBBCCCCCCCC
//   finish               AAAAAAAABBBBBBBBCCCCCCCC
//
// Timings on a Xeon suggest that a tile is busy until every use of it is complete. So operands
// rotate among as many tiles as can be spared.

#include "device/kernels/matmul/amx/digits.h"
#include "device/kernels/matmul/strip.h"
#include "device/units/amx.h"

namespace hexloom::HEXLOOM_ISA {

static_assert(tile_vectors == 2);

inline constexpr int stage_steps = 8;
inline constexpr int step_tokens = amx_tokens / stage_steps;
/// A stage's last sums are stored within this many steps of the next.
inline constexpr int store_lag = 2;
inline constexpr size_t panel_row_bytes = tile_vectors * sizeof(I32);

/// Calls body(Constant<0>) to body(Constant<Count - 1>): a tile's number is part of an instruction.
template <int Count> HEXLOOM_INLINE void each_constant(const auto& body) {
    if constexpr (Count > 0) {
        each_constant<Count - 1>(body);
        body(Constant<Count - 1>{});
    }
}

/// A stage's sums: of four groups of 32 columns, or of two digits.
struct StageSums {
    I32 of[4][amx_tokens][tile_vectors];
};

/// Some of a strip's tokens, as tiles of 16 neighbouring records. Those of an expert lie apart, and
/// a last tile would reach beyond the records, so such are copied.
class TokenTiles {
public:
    TokenTiles(const Strip& strip, uint32_t span) : strip_(strip), span_(span) { take_more(); }

    /// False if none are left.
    bool take_more();

    [[nodiscard]] uint32_t first() const { return first_; }
    [[nodiscard]] uint32_t end() const { return end_; }
    [[nodiscard]] const uint8_t* tile(size_t i) const { return tiles_[i]; }

private:
    static constexpr size_t most_tiles = 8;
    static constexpr size_t most_copies = 4;

    alignas(cache_line) uint8_t copies_[most_copies][amx_tokens][record_bytes];
    const uint8_t* tiles_[most_tiles];
    const Strip& strip_;
    uint32_t span_;
    uint32_t first_ = 0;
    uint32_t end_ = 0;
};

/// Weights to prefetch, a few lines at a time: a burst would stall all other work.
struct Ahead {
    const uint8_t* span;
    size_t at = bytes_in_flight;
    size_t end = at;

    HEXLOOM_INLINE void fetch(size_t bytes) {
#pragma GCC unroll 1
        for (end += bytes; at < end; at += cache_line) {
            prefetch(span, at);
        }
    }
};

/// For blocks below 256, a stage is half a span, and a step is one vector of rows by 32 columns.
struct GroupProducts {
    static constexpr int first_token_tile = 3; // after three of sums
    static constexpr int first_weight_tile = 5;
    static constexpr uint32_t depth = 32;
    const Panel* panel;

    template <int Step> HEXLOOM_INLINE void multiply(const uint8_t* tokens, size_t left) const {
        constexpr int token_tile = first_token_tile + Step / 2 % 2;
        constexpr int weight_tile = first_weight_tile + Step % 3;
        const size_t column = left + Step / 2 * size_t{depth};
        if constexpr (Step % 2 == 0) {
            Amx::load<token_tile>(tokens + column, record_bytes);
        }
        Amx::load<weight_tile>(&panel->quants[column / 4][Step % 2], panel_row_bytes);
        Amx::zero<Step % 3>();
        Amx::multiply<Step % 3, token_tile, weight_tile, false>();
    }

    template <int Step> HEXLOOM_INLINE static void store(StageSums& sums) {
        Amx::store<Step % 3>(&sums.of[Step / 2][0][Step % 2], panel_row_bytes);
    }
};

/// For blocks of 256, a stage is a span, and a step is one digit of all rows by 64 columns. A
/// digit's sums stay in the unit for four steps.
template <bool SignedHighDigit> struct DigitProducts {
    static constexpr int first_token_tile = 2; // after two of sums
    static constexpr int first_weight_tile = 4;
    static constexpr uint32_t depth = 64;
    const Digits* digits;

    template <int Step> HEXLOOM_INLINE void multiply(const uint8_t* tokens, size_t /*left*/) const {
        constexpr int token_tile = first_token_tile + Step % 2;
        constexpr int digit = Step / 4;
        constexpr size_t column = Step % 4 * size_t{depth};
        Amx::load<token_tile>(tokens + column, record_bytes);
        each_constant<tile_vectors>([&]<int V>(Constant<V>) HEXLOOM_LAMBDA {
            constexpr int weight_tile = first_weight_tile + Step % 2 * 2 + V;
            Amx::load<weight_tile>(&digits->planes[digit][column / 4][V], panel_row_bytes);
            if constexpr (column == 0) {
                Amx::zero<V>();
            }
            Amx::multiply<V, token_tile, weight_tile, SignedHighDigit && digit == 1>();
        });
    }

    template <int Step> HEXLOOM_INLINE static void store(StageSums& sums) {
        if constexpr ((Step + store_lag) % 4 == 0) { // just before the next digit begins
            Amx::store<0>(&sums.of[Step / 4][0][0], panel_row_bytes);
            Amx::store<1>(&sums.of[Step / 4][0][1], panel_row_bytes);
        }
    }
};

/// A panel whose dot products with some tokens are already known, for one stage's columns.
template <class Q> struct Summed : Packed<Q> {
    const StageSums* sums;
    size_t first_token;

    [[nodiscard]] HEXLOOM_INLINE I32 known_dots(size_t group, size_t token, size_t vector) const {
        return sums->of[group % 4][first_token + token][vector];
    }
};

/// Adds a stage's sums for some tokens of a tile, from `first` on, to their floats.
template <class Q, int Tokens>
HEXLOOM_INLINE void finish_tokens(const Panel& panel, const StageSums& sums, const uint8_t* tile,
                                  size_t first, uint32_t left, float* floats, size_t stride) {
    const uint8_t* records[Tokens];
    unrolled<Tokens>([&](size_t t)
                         HEXLOOM_LAMBDA { records[t] = tile + (first + t) * record_bytes; });
    const Summed<Q> summed{{&panel, nullptr, 0}, &sums, first};
    const MicroKernel<Q, tile_vectors, Tokens, Summed<Q>> kernel(summed, 0, records, floats,
                                                                 stride);
    if constexpr (Q::super) {
        I32 whole[Tokens][tile_vectors];
        unrolled_grid<Tokens, tile_vectors>([&](int t, int v) HEXLOOM_LAMBDA {
            whole[t][v] = join_digits<Q>(summed.known_dots(0, t, v), summed.known_dots(1, t, v));
        });
        kernel.finish_super_block(whole);
    } else {
        constexpr uint32_t half = span_columns / 2 / Q::block; // so that addresses are constants
        left == 0 ? kernel.add_blocks(0, half) : kernel.add_blocks(half, 2 * half);
    }
}

/// Adds the products of some tokens and a whole span to the strip's sums, and meanwhile prefetches
/// `bytes`. `panel` has the span's scales.
template <class Q, class Products>
void run_pipeline(const Strip& strip, const TokenTiles& tokens, const Panel& panel,
                  Products products, Ahead ahead, size_t bytes) {
    constexpr uint32_t stage_columns = Products::depth * stage_steps / 2;
    constexpr uint32_t tile_stages = span_columns / stage_columns;
    const uint32_t count = tokens.end() - tokens.first();
    const uint32_t stages = ceil_div(count, amx_tokens) * tile_stages;
    const size_t share = ceil_div(bytes, stages * stage_steps);
    const size_t stride = strip.sums_stride;
    StageSums sums[2];
    // It starts two stages before the first. Those have wrapped around, so they are not below
    // `stages`.
#pragma GCC unroll 1
    for (uint32_t stage = -2U; stage != stages; ++stage) {
        const uint32_t first = stage / tile_stages * amx_tokens;
        const uint32_t left = stage % tile_stages * stage_columns;
        const uint32_t some = stage < stages ? smaller(count - first, amx_tokens) : 0;
        const uint8_t* tile = some > 0 ? tokens.tile(stage / tile_stages) : nullptr;
        float* floats = strip.sums + (some > 0 ? tokens.first() + first : 0) * stride;
        const auto on_unit = [&]<int Step>(Constant<Step>) HEXLOOM_LAMBDA {
            if (stage + 1 < stages) {
                Products::template store<Step>(sums[(stage + 1) % 2]);
            }
            constexpr int early = Step + store_lag;
            if (const uint32_t next = stage + 1 + early / stage_steps; next < stages) {
                products.template multiply<early % stage_steps>(tokens.tile(next / tile_stages),
                                                                next % tile_stages * stage_columns);
                ahead.fetch(share);
            }
        };
#pragma GCC unroll 1
        for (size_t token = 0; token < amx_tokens; token += step_tokens) {
            each_constant<stage_steps>([&](auto step) HEXLOOM_LAMBDA {
                if (token == step.value * step_tokens) {
                    on_unit(step);
                }
            });
            if (token + step_tokens <= some) {
                finish_tokens<Q, step_tokens>(panel, sums[stage % 2], tile, token, left, floats,
                                              stride);
                floats += step_tokens * stride;
            }
        }
        if (some % step_tokens != 0) {
            finish_tokens<Q, 1>(panel, sums[stage % 2], tile, some - 1, left, floats, stride);
        }
    }
}

} // namespace hexloom::HEXLOOM_ISA
