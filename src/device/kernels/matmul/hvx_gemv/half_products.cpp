#include "device/kernels/matmul/hvx_gemv/half_products.h"

#include "batch/weight_tiles.h"
#include "device/kernels/products/hmx/interleave.h"
#include "device/simd/nonfinite.h"
#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

constexpr uint32_t run_columns = gemv_quantiser_columns;

/// Leaves the other lanes to other workers.
HEXLOOM_INLINE void store_lanes(U32* to, U32 words, I32 wanted) {
#ifdef __HVX__
    Q6_vmem_QRIV(Q6_Q_vand_VR(raw(wanted), -1), reinterpret_cast<HVX_Vector*>(to), raw(words));
#else
    for (uint32_t lane = 0; lane < lanes; ++lane) {
        if (wanted[lane] != 0) {
            reinterpret_cast<uint32_t*>(to)[lane] = words[lane];
        }
    }
#endif
}

/// Returns the unit of each row. A weight below 2^-17 of its row's largest is off by up to 2^-18
/// of that.
__attribute__((noinline)) U32 pack_bf16(const U32* rows, uint32_t vectors, Tile* to) {
    constexpr uint16_t top = half_power(3) >> 3; // as the exponent of a BF16
    U32 bases[vectors_per_tile] = {};
    interleave_rows(rows, vectors, to, 1,
                    [&](int i, U32 both) HEXLOOM_LAMBDA { see_halves(bases[i], both); });
    U32 of_pairs{};
    unrolled<vectors_per_tile>([&](int i) HEXLOOM_LAMBDA {
        const auto exponents = bits_as<U16>(across_words(bases[i], larger_as<U16>) & 0x7F807F80U);
        bases[i] = words_of(lane_larger(exponents, U16{} + top) - top);
        of_pairs = lane_numbers() >> 1 == i ? bases[i] : of_pairs;
    });
#pragma GCC unroll 1
    for (const Tile* end = to + size_t{2} * vectors; to != end; ++to) {
        unrolled<2>([&](size_t half) HEXLOOM_LAMBDA {
            U32* at = &nth(vectors_of(to), half * 8);
            store_group<8>(at, 1, [&](size_t i) HEXLOOM_LAMBDA {
                const auto base = bits_as<U16>(bases[half * 8 + i]);
                const U16 above = lane_larger(bits_as<U16>(at[i] & 0x7FFF7FFFU), base) - base;
                return words_of(above << 3) | (at[i] & 0x80008000U);
            });
        });
    }
    const U32 base = (lane_numbers() & 1) == 0 ? of_pairs << 16 : of_pairs & 0xFFFF0000U;
    return base + (top << 16) == 0x7F800000U ? bits(not_a_number) : base + (15U << 23);
}

} // namespace

HalfProducts::HalfProducts(const Call& call)
    : call_(call), plan_(call.params<MatmulGemvKernel>()),
      constants_(first_tile_from(call.scratch<uint8_t>(plan_.tiles)) +
                 plan_.left_bytes() / sizeof(Tile)) {
    const uint32_t runs = plan_.padded_columns / run_columns;
    for (uint32_t run = 0, owner = 0; run < runs; ++owner) {
        Tile* tiles = first_tile_from(call.worker().scratches[owner] + plan_.tiles.offset);
        for (const uint32_t end =
                 smaller(runs, run + plan_.left_spans * span_columns / run_columns);
             run < end; ++run, tiles += run_columns / matrix_side) {
            runs_[run] = tiles;
        }
    }
}

void HalfProducts::place(uint32_t token, uint32_t column, uint32_t count,
                         const uint8_t* row) const {
    const I32 own = lane_numbers() >> 1 == static_cast<int32_t>(token);
    // The last token clears the columns that have none, since the second pass meets them.
    const I32 written =
        token + 1 < plan_.token_block ? own : lane_numbers() >> 1 >= static_cast<int32_t>(token);
#pragma GCC unroll 1
    for (uint32_t at = column; at < column + count; at += 2 * lanes) {
        const U32* values = reinterpret_cast<const U32*>(row) + at / lanes;
        const auto up =
            read_aligned<U32>(row + plan_.scales_at() + at / run_columns * vector_bytes);
        const F32 down = from_bits((254U << 23) - up);
        const VectorPair apart = unzip<4>(values[0], values[1]);
        const FloatPair two{from_bits(apart.first) * down, from_bits(apart.second) * down};
        const U32 high = scaled_halves(two, {1.0F, 1.0F});
        const FloatPair kept = floats_of_halves(high);
        const VectorPair both =
            zip<4>(high, scaled_halves({two.even - kept.even, two.odd - kept.odd}, {1.0F, 1.0F}));
        U32* to = vectors_of(runs_[at / run_columns] + at % run_columns / matrix_side);
        const uint32_t turn = -8 * token % vector_bytes;
        U32 tiles[2] = {bytes_from(both.first, both.first, turn),
                        bytes_from(both.second, both.second, turn)};
        unrolled_grid<vectors_per_tile, 2>([&](size_t i, size_t tile) HEXLOOM_LAMBDA {
            store_lanes(&nth(to, tile * vectors_per_tile + i), tiles[tile] & words_of(own),
                        written);
            tiles[tile] = bytes_from(tiles[tile], tiles[tile], 8);
        });
    }
}

void HalfProducts::multiply(const Chunk& chunk, const uint8_t* weights) {
    TileConstants& constants = constants_in(constants_);
    if (!has_constants_) {
        constants.write(0, TileFormat::ExactHalves, call_.worker().has_store_factor);
        has_constants_ = true;
    }
    const uint32_t depth = chunk.blocks / matrix_side;
    const uint32_t vectors = depth / 2;
    auto* rows = reinterpret_cast<U32*>(const_cast<uint8_t*>(weights));
    for (size_t i = chunk.rows * vectors; i < tile_rows * vectors; ++i) {
        rows[i] = U32{};
    }
    for (size_t strip = 0; strip < chunk.strips; ++strip, rows += size_t{tile_rows} * vectors) {
        if (chunk.type == Type::F16) {
            interleave_rows(rows, vectors, weights_ + strip * depth, 1);
        } else {
            row_units_[strip] = pack_bf16(rows, vectors, weights_ + strip * depth);
        }
    }
    call_.multiply_tiles({.format = TileFormat::ExactHalves,
                          .left = {weights_, depth},
                          .right = {runs_[chunk.first_column / run_columns]},
                          .sums = results_,
                          .rows = chunk.strips,
                          .columns = 1,
                          .depth = depth,
                          .conversions = constants.conversions,
                          .undo = &constants.undo});
}

bool HalfProducts::add(const Chunk& chunk, uint32_t strip, float* sums) const {
    // Each column becomes a vector, with the 32 rows of the first pass and then those of the
    // second.
    const U32* results = vectors_of(results_ + strip);
    const size_t to_second = (size_t{chunk.strips} - 1) * vectors_per_tile;
    U32 largest{};
    transpose_halves([&](uint32_t i)
                         HEXLOOM_LAMBDA { return results[i + i / vectors_per_tile * to_second]; },
                     transposed_, largest);
    const F32 units = chunk.type == Type::F16 ? 1.0F : from_bits(row_units_[strip]);
    if (any_lane(bits_as<I32>(bits_as<U16>(largest) >= saturated_half) | is_nonfinite(units))) {
        return false;
    }
    const U32* columns = vectors_of(transposed_);
    const uint8_t* up = call_.workspace() + plan_.scales_at() + chunk.first_column / 8;
#ifdef __HVX__
#pragma clang loop pipeline(disable) // its stages would move qfloats between registers
#endif
#pragma GCC unroll 1
    for (uint32_t token = 0; token < plan_.token_block; ++token, columns += 2) {
        const auto [first, second] = zip<2>(columns[0], columns[1]);
        const F32 sum = rounded((finite_half(second, true) + finite_half(second, false)) +
                                (finite_half(first, true) + finite_half(first, false)));
        write_aligned(sums,
                      fma(sum * units, read_aligned<Floats>(up), read_aligned<Floats>(sums)).v);
        sums += plan_.task_columns;
        up += plan_.row_bytes();
    }
    return true;
}

} // namespace hexloom::HEXLOOM_ISA
