#pragma once

// Hexagon's vrmpy, x86's vpdpbusd and Arm's sdot all add the dot product of four bytes to each
// 32-bit lane. If every lane is a row of the weights, a matmul needs no horizontal sum. So a tile
// holds one block from each of 32 rows, transposed word by word:
//
//   plane 0   [word 0 of row 0][word 0 of row 1] ... [word 0 of row 31]     128 bytes
//   plane 1   [word 1 of row 0][word 1 of row 1] ... [word 1 of row 31]     128 bytes
//   ...
//   scales    [first of row 0] ... [first of row 31] [second of row 0] ...  32, 64 or 128 bytes
//
// The tiles of 32 rows, left to right, are a strip, and take exactly the bytes that the rows did.
// The last rows of a matrix, if they are fewer than 32, stay as they are.

#include "batch/types.h"

namespace hexloom {

inline constexpr uint32_t tile_rows = 32;
inline constexpr uint32_t plane_bytes = 128;

HEXLOOM_INLINE constexpr uint32_t tile_bytes(Type type) { return tile_rows * info(type).bytes; }

/// Which plane holds a word. Planes come in the order in which a product first needs them, so that
/// it reads memory in one direction. For most types that is the order of the block.
HEXLOOM_INLINE constexpr size_t plane_of(Type type, size_t word) {
    if (type == Type::Q3_K) { // the scales go first
        return (word + 3) % 27;
    }
    if (type != Type::Q6_K) {
        return word;
    }
    if (word >= 48) {
        return word - 48;
    }
    // Each run of 12 planes has four words of high bits, and the eight of low bits that they serve.
    const bool high = word >= 32;
    const size_t run = (high ? word / 8 % 2 : word / 16) * 2 + word / 4 % 2;
    return 4 + run * 12 + (high ? 0 : 4 + word / 8 % 2 * 4) + word % 4;
}

/// Calls move(offset in the block, offset in the tile, bytes) for each field of one row's block.
template <class Move> HEXLOOM_INLINE void for_each_field(Type type, size_t row, const Move& move) {
    const TypeInfo format = info(type);
    const size_t words = format.words();
    for (size_t word = 0; word < words; ++word) {
        move(format.head + word * 4, plane_of(type, word) * plane_bytes + row * 4, 4);
    }
    const size_t in_block = format.head > 0 ? 0 : words * 4;
    const size_t in_tile = words * plane_bytes;
    const size_t scale_bytes = format.head + format.tail;
    if (scale_bytes == 1) {
        move(in_block, in_tile + row, 1);
    }
    for (size_t at = 0; at + 2 <= scale_bytes; at += 2) {
        move(in_block + at, in_tile + at * tile_rows + row * 2, 2);
    }
}

HEXLOOM_INLINE void put_block(Type type, const uint8_t* block, size_t row, uint8_t* tile) {
    for_each_field(type, row, [&](size_t in_block, size_t in_tile, size_t bytes) HEXLOOM_LAMBDA {
        __builtin_memcpy(tile + in_tile, block + in_block, bytes);
    });
}

HEXLOOM_INLINE void get_block(Type type, const uint8_t* tile, size_t row, uint8_t* block) {
    for_each_field(type, row, [&](size_t in_block, size_t in_tile, size_t bytes) HEXLOOM_LAMBDA {
        __builtin_memcpy(block + in_block, tile + in_tile, bytes);
    });
}

} // namespace hexloom
