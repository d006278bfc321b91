// A matrix that changes, such as a KV cache, cannot stay tiled, and so is tiled at every use. That
// has to cost no more than the product does.

#include "device/kernels/matmul/retile.h"

#include "base/unroll.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

using FourWords = uint32_t __attribute__((vector_size(16)));
using EightWords = uint32_t __attribute__((vector_size(32)));

/// Moves four neighbouring words of each of 32 rows to their planes.
HEXLOOM_INLINE void transpose_words(const uint8_t* from, size_t stride,
                                    uint8_t* const (&planes)[4]) {
    const uint8_t* later = from + 4 * stride;
    unrolled<tile_rows / 8>([&](size_t eight) HEXLOOM_LAMBDA {
        EightWords rows[4]; // each half is a square of its own
        unrolled<4>([&](size_t i) HEXLOOM_LAMBDA {
            const size_t at = (8 * eight + i) * stride;
            rows[i] =
                __builtin_shufflevector(read_as<FourWords>(from + at),
                                        read_as<FourWords>(later + at), 0, 1, 2, 3, 4, 5, 6, 7);
        });
        unrolled<2>([&](int) HEXLOOM_LAMBDA {
            EightWords zipped[4];
            unrolled<2>([&](int i) HEXLOOM_LAMBDA {
                zipped[2 * i] =
                    __builtin_shufflevector(rows[i], rows[i + 2], 0, 8, 1, 9, 4, 12, 5, 13);
                zipped[2 * i + 1] =
                    __builtin_shufflevector(rows[i], rows[i + 2], 2, 10, 3, 11, 6, 14, 7, 15);
            });
            unrolled<4>([&](int i) HEXLOOM_LAMBDA { rows[i] = zipped[i]; });
        });
        unrolled<4>([&](size_t i) HEXLOOM_LAMBDA { write_as(planes[i] + eight * 32, rows[i]); });
    });
}

template <class Field> HEXLOOM_INLINE void gather(const uint8_t* from, size_t stride, uint8_t* to) {
    unrolled<tile_rows>([&](size_t row) HEXLOOM_LAMBDA {
        write_as(to + row * sizeof(Field), read_as<Field>(from));
        prefetch(from, tile_rows * stride); // the same block of the next strip
        from += stride;
    });
}

/// Every block has four words or more. The last four may overlap those before them.
HEXLOOM_INLINE void tile_blocks(Type type, const uint8_t* blocks, size_t stride, uint8_t* tile) {
    const size_t words = info(type).words();
    for (size_t word = 0; word < words; word += 4) {
        const size_t first = smaller(word, words - 4);
        uint8_t* planes[4];
        unrolled<4>([&](size_t i) HEXLOOM_LAMBDA {
            planes[i] = tile + plane_of(type, first + i) * plane_bytes;
        });
        transpose_words(blocks + info(type).head + first * 4, stride, planes);
    }
    for_each_field(type, 0, [&](size_t in_block, size_t in_tile, size_t bytes) HEXLOOM_LAMBDA {
        if (bytes == 2) {
            gather<uint16_t>(blocks + in_block, stride, tile + in_tile);
        } else if (bytes == 1) {
            gather<uint8_t>(blocks + in_block, stride, tile + in_tile);
        }
    });
}

} // namespace

const uint8_t* retile(Type type, const Piece& rows, uint8_t* tiles) {
    const TypeInfo& format = info(type);
    const size_t blocks = rows.row_bytes / format.bytes;
    const size_t pitch = streamed_pitch(tile_bytes(type));
    if (!has_hexagon_loops && rows.rows == tile_rows) {
        for (size_t block = 0; block < blocks; ++block) {
            const uint8_t* first = rows.data + block * format.bytes;
            tile_blocks(type, first, rows.stride, tiles + block * pitch);
        }
        return tiles;
    }
    if (rows.rows < tile_rows) {
        __builtin_memset(tiles, 0, blocks * pitch);
    }
    for (size_t row = 0; row < rows.rows; ++row) {
        for (size_t block = 0; block < blocks; ++block) {
            put_block(type, rows.data + row * rows.stride + block * format.bytes, row,
                      tiles + block * pitch);
        }
    }
    return tiles;
}

} // namespace hexloom::HEXLOOM_ISA
