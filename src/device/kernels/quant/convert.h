#pragma once

// Runs of elements of any type, to and from F32.

#include "batch/codebook.h"
#include "device/simd/finite_halves.h"
#include "device/simd/shuffle.h"

namespace hexloom::HEXLOOM_ISA {

/// Reads `count` elements, or whole blocks, that are `stride` bytes apart. I32 is converted. The
/// solver lets a type with a codebook only into the ops that pass it.
void to_floats(Type type, const uint8_t* from, size_t stride, uint32_t count, float* to,
               const CodebookEntry* codebook = nullptr);
void from_floats(Type type, const float* from, uint32_t count, uint8_t* to, size_t stride);

void dequantise(Type type, const uint8_t* from, size_t stride, uint32_t count, float* to,
                const CodebookEntry* codebook = nullptr);
/// For the types of a KV cache.
void quantise(Type type, const float* from, uint32_t count, uint8_t* to, size_t stride);
/// Only on the NPU: writes 4 to 32 neighbouring blocks of Q8_0. Returns a bit for each that it
/// could not round with certainty.
uint32_t quantise_fours(const float* from, uint32_t fours, uint8_t* to);

/// Reads whole blocks of one row of a strip of tiles.
void dequantise_tiled(Type type, const uint8_t* tiles, size_t tile_stride, uint32_t row,
                      uint32_t count, float* to, const CodebookEntry* codebook);

/// E4M3 has subnormals, no infinity, and one NaN of each sign.
HEXLOOM_INLINE F32 load_f8(const void* from) {
    const U32 byte = Isa::load_u8(from);
    const U32 magnitude = byte & 0x7FU;
    const U32 normal = (magnitude << 20) + (120U << 23);
    const U32 tiny = bits(to_float(bits_as<I32>(magnitude))) - (9U << 23);
    const U32 finite = magnitude < 8U ? (magnitude == 0U ? U32{} : tiny) : normal;
    return from_bits((magnitude == 0x7FU ? U32{} + 0x7FC00000U : finite) | (byte >> 7 << 31));
}

/// A vector from element `at` of a row of floats, for arithmetic: an infinite half may not stay so.
template <Type T> HEXLOOM_INLINE F32 load_as(const uint8_t* row, size_t at) {
    if constexpr (T == Type::F16) {
        return load_finite_half(row + at * 2);
    } else if constexpr (T == Type::BF16) {
        return load_bfloat(row + at * 2);
    } else if constexpr (T == Type::F8_E4M3) {
        return load_f8(row + at);
    } else {
        return read_as<Floats>(row + at * 4);
    }
}

/// to[column * height + row] = the element of that row and column. `height` is a multiple of
/// `lanes`, and rows past `count` read as zeros. For F32, F16, BF16 and F8_E4M3.
void transpose_to_floats(Type type, const uint8_t* const* from, uint32_t count, uint32_t columns,
                         uint32_t height, float* to);

} // namespace hexloom::HEXLOOM_ISA
