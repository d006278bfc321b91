#include "device/kernels/quant/convert.h"

#ifdef HEXLOOM_SILICON
#include "device/simd/halfwords.h"
#endif

namespace hexloom::HEXLOOM_ISA {
namespace {

template <Type T> HEXLOOM_INLINE F32 load_exactly(const uint8_t* row, size_t at) {
    return T == Type::F16 ? load_half(row + at * 2) : load_as<T>(row, at);
}

/// Reads elements that may be strided, or too few for a vector.
template <Type T, class Element>
HEXLOOM_INLINE void gather(const uint8_t* from, size_t stride, uint32_t elements, float* to) {
    uint32_t at = 0;
    for (; stride == sizeof(Element) && at + lanes <= elements; at += lanes) {
        store(to + at, load_exactly<T>(from, at));
    }
    for (; at < elements; at += lanes) {
        const uint32_t count = smaller(lanes, elements - at);
        Element lane[lanes] = {};
        for (uint32_t i = 0; i < count; ++i) {
            lane[i] = read_as<Element>(from + (at + i) * stride);
        }
        store(to + at, load_exactly<T>(reinterpret_cast<const uint8_t*>(lane), 0), count);
    }
}

template <class Element, class Convert>
HEXLOOM_INLINE void scatter(const float* from, uint32_t elements, uint8_t* to, size_t stride,
                            const Convert& convert) {
    size_t at = 0;
    const size_t dense = stride == sizeof(Element) ? elements / lanes * lanes : 0;
#pragma GCC unroll 4
    for (; at < dense; at += lanes) {
        convert(to + at * sizeof(Element), load(from + at));
    }
    for (; at < elements; at += lanes) {
        const uint32_t count = smaller<uint32_t>(lanes, elements - at);
        Element lane[lanes];
        convert(lane, load(from + at, count));
        for (uint32_t i = 0; i < count; ++i) {
            write_as(to + (at + i) * stride, lane[i]);
        }
    }
}

HEXLOOM_INLINE void store_bfloat(void* to, F32 a) {
    const U32 word = bits(a);
    const U32 rounded = word + 0x7FFFU + (word >> 16 & 1U);
    const U32 kept = (word & 0x7FFFFFFFU) > 0x7F800000U ? word | 0x400000U : rounded;
    write_as(to, __builtin_convertvector(kept >> 16, LaneU16));
}

template <Type T>
void transpose_rows(const uint8_t* const* from, uint32_t count, uint32_t columns, uint32_t height,
                    float* to) {
    const uint32_t whole_columns = columns / lanes * lanes;
    for (uint32_t top = 0; top < height; top += lanes) {
        const uint32_t rows = top < count ? smaller(lanes, count - top) : 0;
        for (uint32_t left = 0; left < whole_columns; left += lanes) {
            F32 square[lanes];
            unrolled<lanes>([&](uint32_t i) HEXLOOM_LAMBDA {
                square[i] = i < rows ? load_exactly<T>(from[top + i], left) : 0.0F;
            });
            transpose(square);
            unrolled<lanes>(
                [&](size_t i) HEXLOOM_LAMBDA { store(to + (left + i) * height + top, square[i]); });
        }
        for (uint32_t i = 0; whole_columns < columns && i < lanes; ++i) {
            float rest[lanes] = {};
            if (i < rows) {
                to_floats(T, from[top + i] + row_bytes(T, whole_columns), info(T).bytes,
                          columns - whole_columns, rest);
            }
            for (size_t column = whole_columns; column < columns; ++column) {
                to[column * height + top + i] = rest[column - whole_columns];
            }
        }
    }
}

} // namespace

void to_floats(Type type, const uint8_t* from, size_t stride, uint32_t count, float* to,
               const CodebookEntry* codebook) {
    switch (type) {
    case Type::F32: gather<Type::F32, uint32_t>(from, stride, count, to); break;
    case Type::F16: gather<Type::F16, uint16_t>(from, stride, count, to); break;
    case Type::BF16: gather<Type::BF16, uint16_t>(from, stride, count, to); break;
    case Type::F8_E4M3: gather<Type::F8_E4M3, uint8_t>(from, stride, count, to); break;
    case Type::I32:
        for (size_t i = 0; i < count; ++i) {
            to[i] = static_cast<float>(read_as<int32_t>(from + i * stride));
        }
        break;
    default: dequantise(type, from, stride, count, to, codebook); break;
    }
}

void from_floats(Type type, const float* from, uint32_t count, uint8_t* to, size_t stride) {
    switch (type) {
    case Type::F32:
        scatter<uint32_t>(from, count, to, stride,
                          [](void* at, F32 a) HEXLOOM_LAMBDA { write_as(at, a.v); });
        break;
    case Type::F16:
#ifdef __HVX__
        // Counted, whole vectors take half the packets that parts of them do.
        for (; stride == 2 && count >= 4 * lanes;
             count -= 4 * lanes, from += 4 * lanes, to += 2 * vector_bytes) {
#if defined(HEXLOOM_SILICON) && __HVX_ARCH__ >= 79 // whose qfloats round as IEEE does
            const auto halves = [&](size_t i) HEXLOOM_LAMBDA {
                return scaled_halves({load(from + i * lanes), load(from + (i + 2) * lanes)},
                                     {1.0F, 1.0F});
            };
            const VectorPair rows = unzip<2>(halves(0), halves(1));
            write_as(to, rows.first);
            write_as(to + vector_bytes, rows.second);
#else
            HVX_Vector halves[4];
            unrolled<4>([&](size_t i) HEXLOOM_LAMBDA {
                halves[i] = Isa::to_halves(load(from + i * lanes).v);
            });
            write_as(to, Q6_Vh_vpacke_VwVw(halves[1], halves[0]));
            write_as(to + vector_bytes, Q6_Vh_vpacke_VwVw(halves[3], halves[2]));
#endif
        }
#endif
        scatter<uint16_t>(from, count, to, stride,
                          [](void* at, F32 a) HEXLOOM_LAMBDA { Isa::store_half(at, a.v); });
        break;
    case Type::BF16: scatter<uint16_t>(from, count, to, stride, store_bfloat); break;
    case Type::I32:
        for (size_t i = 0; i < count; ++i) {
            const bool fits = from[i] > -0x1p31F && from[i] < 0x1p31F;
            write_as(to + i * stride, fits ? static_cast<int32_t>(from[i]) : INT32_MIN);
        }
        break;
    default: quantise(type, from, count, to, stride); break;
    }
}

void transpose_to_floats(Type type, const uint8_t* const* from, uint32_t count, uint32_t columns,
                         uint32_t height, float* to) {
    switch (type) {
    case Type::F16: transpose_rows<Type::F16>(from, count, columns, height, to); break;
    case Type::BF16: transpose_rows<Type::BF16>(from, count, columns, height, to); break;
    case Type::F8_E4M3: transpose_rows<Type::F8_E4M3>(from, count, columns, height, to); break;
    default: transpose_rows<Type::F32>(from, count, columns, height, to); break;
    }
}

} // namespace hexloom::HEXLOOM_ISA
