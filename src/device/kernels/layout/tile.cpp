#include "device/kernels/layout/tile.h"

#include "device/exec/stream.h"
#include "device/kernels/quant/convert.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

struct Copy {
    Grid<const uint8_t*> from;
    Grid<uint8_t*> to;
    uint32_t columns;
    uint32_t rows;

    void turn() {
        *this = {{from.data, from.row, from.column}, {to.data, to.row, to.column}, rows, columns};
    }
    [[nodiscard]] HEXLOOM_INLINE const uint8_t* source(size_t column, size_t row) const {
        return from.data + column * from.column + row * from.row;
    }
    [[nodiscard]] HEXLOOM_INLINE uint8_t* target(size_t column, size_t row) const {
        return to.data + column * to.column + row * to.row;
    }
};

// Here and below, the last vector of a run overlaps the one before it.
HEXLOOM_INLINE void copy_bytes(const uint8_t* from, uint8_t* to, size_t bytes) {
    if (bytes < vector_bytes) {
        __builtin_memcpy(to, from, bytes);
        return;
    }
    const size_t last = bytes - vector_bytes;
    for (size_t at = 0; at < last; at += vector_bytes) {
        write_as(to + at, read_as<U32>(from + at));
    }
    write_as(to + last, read_as<U32>(from + last));
}

template <class Element> HEXLOOM_INLINE F32 load_lanes(const uint8_t* from) {
    return from_bits(sizeof(Element) == 4 ? read_as<U32>(from) : Isa::load_u16(from));
}

template <class Element> HEXLOOM_INLINE void store_lanes(uint8_t* to, U32 words) {
    if constexpr (sizeof(Element) == 4) {
        write_as(to, words);
    } else {
        write_as(to, __builtin_convertvector(words, LaneU16));
    }
}

template <class Element> void transpose_squares(const Copy copy) {
    for (uint32_t row = 0; row < copy.rows; row += lanes) {
        const uint32_t top = smaller(row, copy.rows - lanes);
        for (uint32_t column = 0; column < copy.columns; column += lanes) {
            const uint32_t left = smaller(column, copy.columns - lanes);
            const uint8_t* from = copy.source(left, top);
            uint8_t* to = copy.target(left, top);
            F32 square[lanes];
            unrolled<lanes>([&](size_t i) HEXLOOM_LAMBDA {
                square[i] = load_lanes<Element>(from + i * copy.from.column);
            });
            transpose(square);
            unrolled<lanes>([&](size_t i) HEXLOOM_LAMBDA {
                store_lanes<Element>(to + i * copy.to.row, bits(square[i]));
            });
        }
    }
}

/// A transposition of four rows of words that are interleaved, as a short convolution's taps are.
void deal_four(const Copy copy) {
    for (uint32_t column = 0; column < copy.columns; column += lanes) {
        const uint32_t left = smaller(column, copy.columns - lanes);
        F32 v[4];
        unrolled<4>([&](size_t i) HEXLOOM_LAMBDA {
            v[i] = load_lanes<uint32_t>(copy.source(left, 0) + i * vector_bytes);
        });
        unrolled<2>([&](int) HEXLOOM_LAMBDA {
            const F32 dealt[4] = {
                shuffle<pattern::unzip<0>>(v[0], v[1]), shuffle<pattern::unzip<0>>(v[2], v[3]),
                shuffle<pattern::unzip<1>>(v[0], v[1]), shuffle<pattern::unzip<1>>(v[2], v[3])};
            unrolled<4>([&](int i) HEXLOOM_LAMBDA { v[i] = dealt[i]; });
        });
        unrolled<4>([&](size_t i) HEXLOOM_LAMBDA { write_as(copy.target(left, i), v[i].v); });
    }
}

template <class Element> void repeat_elements(const Copy copy) {
    for (uint32_t row = 0; row < copy.rows; ++row) {
        const U32 words = U32{} + uint32_t{read_as<Element>(copy.source(0, row))};
        for (uint32_t column = 0; column < copy.columns; column += lanes) {
            store_lanes<Element>(copy.target(smaller(column, copy.columns - lanes), row), words);
        }
    }
}

template <class CopyOne> HEXLOOM_INLINE void one_by_one(Copy copy, const CopyOne& copy_one) {
    if (copy.columns < 8 && copy.rows > copy.columns) {
        copy.turn();
    }
    for (uint32_t row = 0; row < copy.rows; ++row) {
        const uint8_t* from = copy.source(0, row);
        uint8_t* to = copy.target(0, row);
#pragma GCC unroll 4
        for (size_t i = 0; i < copy.columns; ++i) {
            copy_one(from + i * copy.from.column, to + i * copy.to.column);
        }
    }
}

template <class Element> void copy_elements(const Copy& copy) {
    const bool vectors = copy.to.column == sizeof(Element) && copy.columns >= lanes;
    const bool turned = vectors && copy.from.row == sizeof(Element);
    if (vectors && copy.from.column == 0) {
        repeat_elements<Element>(copy);
    } else if (turned && sizeof(Element) == 4 && copy.rows == 4 && copy.from.column == 16) {
        deal_four(copy);
    } else if (turned && copy.rows >= lanes) {
        transpose_squares<Element>(copy);
    } else {
        one_by_one(copy, [](const uint8_t* from, uint8_t* to)
                             HEXLOOM_LAMBDA { write_as(to, read_as<Element>(from)); });
    }
}

/// Prefetches a source whose elements are near each other along either of its axes.
HEXLOOM_INLINE void prefetch_tile(uint32_t bytes, Grid<const void*> from, uint32_t columns,
                                  uint32_t rows) {
    if (from.column > from.row && from.row != 0 && from.row <= vector_bytes && rows > 1) {
        prefetch_rows({static_cast<const uint8_t*>(from.data), columns,
                       static_cast<uint32_t>((rows - 1) * from.row + bytes), from.column});
    } else if (from.column != 0 && from.column <= vector_bytes) {
        prefetch_rows({static_cast<const uint8_t*>(from.data), from.row == 0 ? 1 : rows,
                       static_cast<uint32_t>((columns - 1) * from.column + bytes), from.row});
    }
}

} // namespace

void copy_tile(uint32_t bytes, Grid<const void*> from, Grid<void*> to, uint32_t columns,
               uint32_t rows) {
    prefetch_tile(bytes, from, columns, rows);
    Copy copy{{static_cast<const uint8_t*>(from.data), from.column, from.row},
              {static_cast<uint8_t*>(to.data), to.column, to.row},
              columns,
              rows};
    if (columns == 1 || (to.column != bytes && to.row == bytes && rows > 1)) {
        copy.turn();
    }
    const size_t line = size_t{copy.columns} * bytes;
    const bool dense = copy.from.column == bytes && copy.to.column == bytes;
    if (dense && copy.from.row == line && copy.to.row == line) {
        copy_bytes(copy.from.data, copy.to.data, line * copy.rows);
    } else if (dense && copy.columns >= 8) {
        for (uint32_t row = 0; row < copy.rows; ++row) {
            copy_bytes(copy.source(0, row), copy.target(0, row), line);
        }
    } else if (bytes == 4) {
        copy_elements<uint32_t>(copy);
    } else if (bytes == 2) {
        copy_elements<uint16_t>(copy);
    } else {
        one_by_one(copy, [&](const uint8_t* source, uint8_t* target)
                             HEXLOOM_LAMBDA { __builtin_memcpy(target, source, bytes); });
    }
}

void read_tile(Type type, Grid<const void*> from, float* to, size_t pitch, uint32_t columns,
               uint32_t rows) {
    if (type == Type::F32) {
        copy_tile(sizeof(float), from, {to, sizeof(float), pitch * sizeof(float)}, columns, rows);
        return;
    }
    prefetch_tile(info(type).bytes, from, columns, rows);
    for (size_t row = 0; row < rows; ++row) {
        to_floats(type, static_cast<const uint8_t*>(from.data) + row * from.row, from.column,
                  columns, to + row * pitch);
    }
}

} // namespace hexloom::HEXLOOM_ISA
