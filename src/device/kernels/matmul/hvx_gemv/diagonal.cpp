// The left tiles, and what becomes of the sums. Neither depends on where a type keeps its bits.

#include "device/kernels/matmul/hvx_gemv/diagonal.h"

#include "device/exec/stream.h"
#include "device/kernels/matmul/hvx_gemv/planes.h"
#include "device/kernels/quant/codebook_step.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

constexpr uint32_t span_tiles = span_columns / matrix_side;
/// Left bytes have no sign.
constexpr uint32_t left_zeros = 0x80808080U;
constexpr int tokens_together = diagonal_tokens_together;

/// So that no run of tiles crosses the unit's boundary.
Tile* first_run_from(uint8_t* scratch) {
    return reinterpret_cast<Tile*>(scratch +
                                   -reinterpret_cast<uintptr_t>(scratch) % diagonal_left_bytes);
}

template <int Block> constexpr int byte_for_each_word(int i) { return 32 * Block + i / 4; }

/// Writes a token's two vectors in each of four left tiles, the `quad`-th four of their span.
template <int SubBlock> HEXLOOM_INLINE void place_four(U32 bytes, uint32_t quad, U32* to) {
    const auto one = [&]<int Block>(Constant<Block>) HEXLOOM_LAMBDA {
        const U32 row = SubBlock == 32 ? U32{} + Block
                                       : words_of(lane_numbers()) / 16 + uint32_t{Block % 2 * 2};
        const size_t own = SubBlock == 32 ? quad : Block / 2;
        const U32 values = spread_bytes<byte_for_each_word<Block>>(bytes) & 0xFFU << row * 8;
        to[Block * vectors_per_tile + own] = values ^ left_zeros;
        to[Block * vectors_per_tile + 1 - own] = U32{} + left_zeros;
    };
    one(Constant<0>{});
    one(Constant<1>{});
    one(Constant<2>{});
    one(Constant<3>{});
}

HEXLOOM_INLINE U32 fixed_point_of(F32 value, F32 factor) {
    constexpr float magic = 0x1.8p23F + (1 << guard_bits >> 1);
    return bits(fma(value, factor, magic)) >> guard_bits;
}

/// For 1,024 columns. A span gets one float scale, and each four blocks four words in `sums`:
///
///   [sums 0 and 2][sums 1 and 3][scales 0 and 2][scales 1 and 3]
///
/// A span's scales add up to less than 2^16, so no sum of their products leaves 32 bits.
void pair_factors(const GemvPlan& plan, uint8_t* of_blocks) {
    U32 sums = read_aligned<U32>(of_blocks + plan.sums_at());
    U32 scales{};
    if (plan.super_blocks == 0) {
        const F32 own = read_aligned<Floats>(of_blocks + plan.scales_at());
        const auto of_span = [](F32 a, auto combine) HEXLOOM_LAMBDA {
            a = combine(a, exchange<1>(a));
            a = combine(a, exchange<2>(a));
            return combine(a, exchange<4>(a));
        };
        const F32 total = of_span(own, [](F32 a, F32 b) HEXLOOM_LAMBDA { return a + b; });
        const PowerScale<14 + guard_bits, 14> scale(
            larger_magnitude(total * 0.51F, of_span(own, larger_magnitude) * 1.001F));
        const F32 raised = own * scale.down;
        scales = fixed_point_of(raised, 1.0F);
        sums =
            fixed_point_of(raised, to_float(bits_as<I32>(sums)) * (1.0F / (1 << small_sum_shift)));
        write_aligned(of_blocks + plan.scales_at(), select(is_nonfinite(own), own, scale.up).v);
    }
    const auto two_on = [](U32 a) HEXLOOM_LAMBDA { return bits(exchange<2>(from_bits(a))); };
    write_aligned(of_blocks + plan.sums_at(), (lane_numbers() & 2) == 0
                                                  ? low_halves(sums, two_on(sums))
                                                  : low_halves(two_on(scales), scales));
    const auto halves = read_aligned<U32>(of_blocks + plan.half_sums_at());
    const U32 other = bits(exchange<1>(from_bits(halves)));
    write_aligned(of_blocks + plan.half_sums_at(), (lane_numbers() & 1) == 0
                                                       ? low_halves(halves, other)
                                                       : high_halves(other, halves));
}

/// Some strips of a chunk, against `tokens_together` tokens.
struct Sums {
    const U32* results; ///< from the first token's vector on
    const SpanFactors* factors;
    uint32_t strips;
    uint32_t spans;
    const uint8_t* scales[tokens_together]; ///< in each token's row, from the first span on
    size_t to_sums;                         ///< from there
    float* totals[tokens_together];
    uint32_t kept; ///< the bits of those that count: none at the start of a row
};

/// Of a span, for each token.
struct WholeSums {
    I32 scaled[tokens_together];
    I32 offsets[tokens_together]; ///< the activations' sums by the minimums
};

constexpr size_t span_bytes = span_columns / 8; ///< of a token's scales, and of its sums

template <int SubBlock, bool Small, bool Minimums>
HEXLOOM_INLINE WholeSums whole_sums(const Sums& in, const U32* results, const SpanFactors& factors,
                                    size_t span) {
    constexpr int quads = span_columns / SubBlock / 4;
    WholeSums whole{};
    I32 highs[tokens_together] = {};
    unrolled_grid<tokens_together, quads>([&](size_t t, size_t quad) HEXLOOM_LAMBDA {
        const size_t at = quad / 2 * 2 * vectors_per_tile + 2 * t + quad % 2;
        const U32 low = nth(results, at);
        const U32 high = nth(results, at + vectors_per_tile);
        const uint8_t* pairs =
            in.scales[t] + span * span_bytes + in.to_sums + quad * (span_bytes / quads);
        // A product of two vectors that also accumulates would take both multipliers.
        if constexpr (!Small) {
            whole.scaled[t] += dot_fours<false>(low, factors.scales[quad]);
            highs[t] += dot_fours<true>(high, factors.scales[quad]);
        }
        unrolled<2>([&](size_t odd) HEXLOOM_LAMBDA {
            const auto pair = [&](size_t place) HEXLOOM_LAMBDA {
                return static_cast<uint32_t>(read_aligned<uint64_t>(pairs + place) >> 32 * odd);
            };
            if constexpr (Small) {
                const VectorPair sums = swap_runs<1>(low, high);
                whole.scaled[t] +=
                    dot_halves(odd == 0 ? sums.first : sums.second,
                               multiply_q15(factors.scales[2 * quad + odd], pair(8)));
            }
            if constexpr (Minimums) {
                const U32 minimums = factors.minimums[2 * quad + odd];
                whole.offsets[t] = quad == 0 && odd == 0
                                       ? Isa::dot_pairs(minimums, pair(0))
                                       : add_dot_pairs(whole.offsets[t], minimums, pair(0));
            }
        });
    });
    if constexpr (!Small) {
        unrolled<tokens_together>([&](size_t t) HEXLOOM_LAMBDA {
            whole.scaled[t] = add_shifted(whole.scaled[t], highs[t], -8);
        });
    }
    return whole;
}

/// The multipliers sum a span's integers while the shifter converts and adds the last one's floats.
template <int SubBlock, bool Small, bool Minimums> void add_sums(const Sums& operands) {
    const Sums in = operands;
    const U32* results = in.results;
    const SpanFactors* factors = in.factors;
    WholeSums whole = whole_sums<SubBlock, Small, Minimums>(in, results, *factors, 0);
#pragma GCC unroll 1
    for (size_t strip = 0; strip < in.strips; ++strip) {
        F32 totals[tokens_together];
        unrolled<tokens_together>([&](int t) HEXLOOM_LAMBDA {
            totals[t] = from_bits(read_aligned<U32>(in.totals[t] + strip * tile_rows) & in.kept);
        });
        size_t span = 0;
#ifdef __HVX__
#pragma clang loop pipeline(disable) // its stages would move qfloats between registers
#endif
#pragma GCC unroll 1
        for (uint32_t left = in.spans; left > 0; --left) {
            unrolled<tokens_together>([&](int t) HEXLOOM_LAMBDA {
                const F32 scale = read_aligned<float>(in.scales[t] + span * span_bytes);
                const F32 sum = to_float(whole.scaled[t]);
                if constexpr (Minimums) {
                    const Unrounded offset = product(to_float(whole.offsets[t]), factors->m);
                    totals[t] = fma(rounded(product(sum, factors->d) + offset), scale, totals[t]);
                } else if constexpr (Small) { // the tokens then share a conversion
                    totals[t] = rounded(fma(product(sum, scale), unrounded(factors->d), totals[t]));
                } else {
                    totals[t] = fma(sum * factors->d, scale, totals[t]);
                }
            });
            span = left == 1 ? 0 : span + 1;
            // After the last strip this reads a span of other scratch, and its sums are dropped.
            whole = whole_sums<SubBlock, Small, Minimums>(in, results += span_columns / 4,
                                                          *++factors, span);
        }
        unrolled<tokens_together>([&](int t) HEXLOOM_LAMBDA {
            write_aligned(in.totals[t] + strip * tile_rows, totals[t].v);
        });
    }
}

uint32_t spans_of(const Chunk& chunk) {
    return ceil_div(chunk.blocks * info(chunk.type).block, span_columns);
}

} // namespace

Diagonal::Diagonal(const Call& call) : call_(call), plan_(call.params<MatmulGemvKernel>()) {
    const uint32_t spans =
        ceil_div(call.params<MatmulGemvKernel>().activations.shape[0], span_columns);
    for (uint32_t span = 0, owner = 0; span < spans; ++owner) {
        Tile* run = first_run_from(call.worker().scratches[owner] + plan_.tiles.offset);
        for (const uint32_t end = smaller(spans, span + plan_.left_spans); span < end; ++span) {
            wholes_[span] = run;
            run += plan_.has_wholes * span_tiles;
            halves_[2 * span] = run;
            halves_[2 * span + 1] = run + span_tiles / 2;
            run += plan_.has_halves * span_tiles;
        }
    }
    const size_t room = plan_.chunk_strips * (plan_.chunk_columns / span_columns);
    unpacked_.quants = vectors_of(first_run_from(call.scratch<uint8_t>(plan_.tiles)) +
                                  plan_.left_bytes() / sizeof(Tile));
    unpacked_.conversions =
        reinterpret_cast<Conversion*>(unpacked_.quants + room * span_columns / 4);
    unpacked_.factors = reinterpret_cast<SpanFactors*>(unpacked_.conversions + 4 * room);
}

void Diagonal::place(uint32_t token, uint32_t column, uint32_t count, uint8_t* row) const {
    const uint32_t end = column + count;
    for (uint32_t at = column; at < align_up(end, span_columns); at += vector_bytes) {
        U32 bytes = read_aligned<U32>(row + at);
        if (at + vector_bytes > end) {
            bytes &= words_of(lane_numbers() * 4 < static_cast<int32_t>(end - at));
        }
        const uint32_t quad = at / vector_bytes % 2;
        if (plan_.has_wholes != 0) {
            place_four<32>(bytes, quad,
                           vectors_of(wholes_[at / span_columns] + 4 * quad) + 2 * token);
        }
        if (plan_.has_halves != 0) {
            place_four<16>(bytes, quad, vectors_of(halves_[at / vector_bytes]) + 2 * token);
        }
    }
    for (uint32_t at = column; at < end; at += gemv_quantiser_columns) {
        pair_factors(plan_, row + at / 8);
    }
}

void Diagonal::unpack(const Chunk& chunk, const uint8_t* tiles, const CodebookEntry* codebook) {
    if (chunk.type != type_) {
        type_ = chunk.type;
        format_ = diagonal_format_of(type_);
    }
    uint8_t* panel = call_.scratch<uint8_t>(plan_.panel);
    const U32* table = quant::stage_tables(type_, codebook, panel);
    const uint32_t pitch = streamed_pitch(tile_bytes(type_));
    const uint32_t span_shift = __builtin_ctz(span_columns) - __builtin_ctz(info(type_).block);
    const uint32_t whole = chunk.blocks >> span_shift;
    const uint32_t conversions = has_short_sub_blocks(type_) ? 4 : 2;
    size_t done = 0;
    const auto some = [&](const uint8_t* from, uint32_t first, uint32_t spans) {
        format_.unpack(from, chunk.first_column / span_columns + first, spans, table,
                       unpacked_.quants + done * (span_columns / 4),
                       unpacked_.conversions + done * conversions, unpacked_.factors + done);
        done += spans;
    };
    for (uint32_t strip = 0; strip < chunk.strips; ++strip, tiles += chunk.blocks * pitch) {
        some(tiles, 0, whole);
        if (const uint32_t rest = chunk.blocks - (whole << span_shift); rest > 0) {
            // Blocks of zeros complete the row's last span.
            const auto* from = reinterpret_cast<const U32*>(tiles + (whole << span_shift) * pitch);
            for (uint32_t i = 0; i < (pitch << span_shift) / vector_bytes; ++i) {
                reinterpret_cast<U32*>(panel)[i] =
                    i < rest * pitch / vector_bytes ? from[i] : U32{};
            }
            some(panel, whole, 1);
        }
    }
}

void Diagonal::multiply(const Chunk& chunk, float* sums, float* unused) const {
    const bool halves = has_short_sub_blocks(type_);
    const uint32_t first_span = chunk.first_column / span_columns;
    const uint32_t spans = spans_of(chunk);
    call_.multiply_tiles(
        {.format = TileFormat::Bytes,
         .left = {.list = halves ? halves_ + 2 * first_span : wholes_ + first_span},
         .sums = reinterpret_cast<Tile*>(unpacked_.quants),
         .rows = halves ? 2 * spans : spans,
         .columns = chunk.strips,
         .depth = halves ? span_tiles / 2 : span_tiles,
         .conversions = unpacked_.conversions,
         .in_place = true});

    const bool minimums = format_.has_minimum;
    const auto add = plan_.super_blocks == 0
                         ? (minimums ? add_sums<32, true, true> : add_sums<32, true, false>)
                     : halves ? (minimums ? add_sums<16, false, true> : add_sums<16, false, false>)
                              : (minimums ? add_sums<32, false, true> : add_sums<32, false, false>);
    const uint8_t* scales = call_.workspace() + plan_.scales_at() + chunk.first_column / 8;
    for (uint32_t first = 0; first < plan_.token_block; first += tokens_together) {
        Sums in{.results = unpacked_.quants + 2 * first,
                .factors = unpacked_.factors,
                .strips = chunk.strips,
                .spans = spans,
                .to_sums = (halves ? plan_.half_sums_at() : plan_.sums_at()) - plan_.scales_at(),
                .kept = first_span == 0 ? 0 : UINT32_MAX};
        unrolled<tokens_together>([&](uint32_t t) HEXLOOM_LAMBDA {
            const bool real = first + t < plan_.token_block;
            in.scales[t] = scales + size_t{real ? first + t : 0} * plan_.row_bytes();
            in.totals[t] = real ? sums + size_t{first + t} * plan_.task_columns : unused;
        });
        add(in);
    }
}

} // namespace hexloom::HEXLOOM_ISA
