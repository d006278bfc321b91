#include "device/kernels/matmul/amx/panel.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

static_assert(tile_vectors == 2);

// Tiles are not renamed, so neighbouring products use different ones.
constexpr int sum_tiles = 0;    // four
constexpr int token_tiles = 4;  // two
constexpr int weight_tiles = 6; // two
constexpr size_t row_bytes = tile_vectors * sizeof(I32);

/// The values of 16 tokens, evenly spaced. Those of an expert's tokens have to be gathered.
class TokenRows {
public:
    TokenRows(const Strip& strip, uint32_t span, uint32_t first)
        : data_(strip.record(first, span)) {
        bool even = true;
        for (size_t t = 1; t < amx_tokens; ++t) {
            even = even && strip.record(first + t, span) == data_ + t * record_bytes;
        }
        for (size_t t = 0; !even && t < amx_tokens; ++t) {
            __builtin_memcpy(gathered_[t], strip.record(first + t, span), span_columns);
        }
        data_ = even ? data_ : gathered_[0];
    }

    template <int Tile> HEXLOOM_INLINE void load(size_t column) const {
        Amx::load<Tile>(data_ + column, record_bytes);
    }

private:
    alignas(cache_line) uint8_t gathered_[amx_tokens][record_bytes];
    const uint8_t* data_;
};

} // namespace

AmxShapes::AmxShapes(ActivationFormat format) {
    const uint8_t depth = format == ActivationFormat::SuperBlocks ? 64 : 32;
    AmxConfig config{.palette = 1};
    for (int tile = 0; tile < weight_tiles + 2; ++tile) {
        config.rows[tile] = tile < weight_tiles ? amx_tokens : depth / 4;
        config.row_bytes[tile] = tile >= token_tiles && tile < weight_tiles ? depth : sizeof(I32);
    }
    Amx::store_config(&earlier_);
    Amx::load_config(&config);
}

AmxShapes::~AmxShapes() { Amx::load_config(&earlier_); }

// No type's product of a quant and a scale needs more than 14 bits and a sign.
void scale_panel(const Panel& panel, size_t sub_block, ScaledPanel& scaled) {
    constexpr uint32_t even_bytes = 0x00FF00FFU;
    for (size_t sub = 0, plane = 0; plane < span_columns / 4; ++sub) {
        for (const size_t end = plane + sub_block / 4; plane < end; ++plane) {
            unrolled<tile_vectors>([&](int v) HEXLOOM_LAMBDA {
                const U32 factor = bits_as<U32>(panel.factors[sub][v]);
                const auto times_factor = [&](U32 quants) HEXLOOM_LAMBDA {
                    return bits_as<U32>(bits_as<U16>(quants & even_bytes) *
                                        bits_as<U16>(factor << 16 | (factor & 0xFFFFU)));
                };
                const U32 even = times_factor(panel.quants[plane][v]);
                const U32 odd = times_factor(panel.quants[plane][v] >> 8);
                scaled.bytes[0][plane][v] = (even & even_bytes) | (odd << 8 & ~even_bytes);
                scaled.bytes[1][plane][v] = (even >> 8 & even_bytes) | (odd & ~even_bytes);
            });
        }
    }
}

void sum_blocks(const Strip& strip, uint32_t span, uint32_t first, const Panel& panel,
                AmxSums* sums) {
    const TokenRows tokens(strip, span, first);
    const auto sum_block = [&]<int Turn>(Constant<Turn>, size_t group) HEXLOOM_LAMBDA {
        tokens.load<token_tiles + Turn>(group * 32);
        const auto half = [&]<int V>(Constant<V>) HEXLOOM_LAMBDA {
            constexpr int tile = sum_tiles + 2 * Turn + V;
            Amx::load<weight_tiles + V>(&panel.quants[group * 8][V], row_bytes);
            Amx::zero<tile>();
            Amx::multiply<tile, token_tiles + Turn, weight_tiles + V, false>();
        };
        half(Constant<0>{});
        half(Constant<1>{});
        Amx::store<sum_tiles + 2 * Turn>(&sums[group][0][0], row_bytes);
        Amx::store<sum_tiles + 2 * Turn + 1>(&sums[group][0][1], row_bytes);
    };
    for (size_t group = 0; group < strip.columns_of(span) / 32; ++group) {
        group % 2 == 0 ? sum_block(Constant<0>{}, group) : sum_block(Constant<1>{}, group);
    }
}

void sum_super_block(const Strip& strip, uint32_t span, uint32_t first, const ScaledPanel& panel,
                     AmxSums& sums) {
    const TokenRows tokens(strip, span, first);
    // Tile 2 * v has the sums of vector v's low bytes, and the next those of its high bytes.
    const auto each_tile = [](const auto& body) HEXLOOM_LAMBDA {
        body(Constant<0>{}), body(Constant<1>{}), body(Constant<2>{}), body(Constant<3>{});
    };
    const auto add = [&]<int Turn>(Constant<Turn>, size_t column) HEXLOOM_LAMBDA {
        tokens.load<token_tiles + Turn>(column);
        each_tile([&]<int I>(Constant<I>) HEXLOOM_LAMBDA {
            Amx::load<weight_tiles + I % 2>(&panel.bytes[I % 2][column / 4][I / 2], row_bytes);
            Amx::multiply<sum_tiles + I, token_tiles + Turn, weight_tiles + I % 2, I % 2 == 1>();
        });
    };
    each_tile([]<int I>(Constant<I>) HEXLOOM_LAMBDA { Amx::zero<sum_tiles + I>(); });
    for (size_t column = 0; column < span_columns; column += 128) {
        add(Constant<0>{}, column);
        add(Constant<1>{}, column + 64);
    }
    AmxSums parts[2];
    each_tile([&]<int I>(Constant<I>) HEXLOOM_LAMBDA {
        Amx::store<sum_tiles + I>(&parts[I % 2][0][I / 2], row_bytes);
    });
    for (size_t t = 0; t < amx_tokens; ++t) {
        unrolled<tile_vectors>(
            [&](int v) HEXLOOM_LAMBDA { sums[t][v] = parts[0][t][v] + parts[1][t][v] * 256; });
    }
}

} // namespace hexloom::HEXLOOM_ISA
