#include "batch/weight_tiles.h"
#include "device/kernels/quant/convert.h"
#include "device/kernels/quant/expanded_formats.h"
#ifdef HEXLOOM_SCRATCHPAD
#include "device/kernels/quant/block_pair.h"
#endif

namespace hexloom::HEXLOOM_ISA {
namespace {

/// One block as ggml lays it out.
template <class Q> struct PlainBlock {
    const uint8_t* data;

    [[nodiscard]] HEXLOOM_INLINE uint32_t word(size_t i) const {
        return read_as<uint32_t>(data + quant::word_offset(Q::type, 0) + 4 * i);
    }
    [[nodiscard]] HEXLOOM_INLINE uint32_t half_bits(size_t i) const {
        return read_as<uint16_t>(data + quant::half_offset(Q::type, 0) + 2 * i);
    }
    [[nodiscard]] HEXLOOM_INLINE float half(size_t i) const {
        return quant::float_of_half(half_bits(i));
    }
    [[nodiscard]] HEXLOOM_INLINE uint32_t byte() const { return data[0]; }
    HEXLOOM_INLINE static float as_float(uint32_t word) { return bits_as<float>(word); }
};

template <class Q> HEXLOOM_INLINE void dequantise_block(PlainBlock<Q> block, float* to) {
    uint32_t quants[Q::block / 4];
    unrolled<Q::block / 4>([&](int plane)
                               HEXLOOM_LAMBDA { quants[plane] = Q::quants(block, plane); });
    const float d = Q::d(block);
    const float m = Q::has_minimum ? Q::m(block) : 0.0F;
    for (int sub = 0; sub < Q::block / Q::sub_block; ++sub) {
        float step = d;
        float minimum = m;
        if constexpr (Q::super) {
            step *= static_cast<float>(static_cast<int>(Q::scale(block, sub)) - Q::scale_zero);
            if constexpr (Q::has_minimum) {
                minimum *= static_cast<float>(Q::minimum(block, sub));
            }
        }
        const auto* bytes = reinterpret_cast<const uint8_t*>(quants) + sub * Q::sub_block;
        for_vectors(Q::sub_block, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
            LaneU8 some{};
            __builtin_memcpy(&some, bytes + at, count);
            const F32 value = to_float(bits_as<I32>(Isa::load_u8(&some)) - Q::zero) * step;
            store(to + sub * Q::sub_block + at, Q::has_minimum ? value + minimum : value, count);
        });
    }
}

#ifdef HEXLOOM_SCRATCHPAD
/// With no scalar load.
template <class Q>
    requires(is_cache_block(Q::type))
HEXLOOM_INLINE void dequantise_block(PlainBlock<Q> block, float* to) {
    const quant::BlockPair<Q> pair{load_start<true>(block.data, info(Q::type).bytes)};
    const auto floats = [](U32 halves) HEXLOOM_LAMBDA { return load_half(&halves); };
    const I32 levels = bits_as<I32>(interleave_halves(U32{}, words_of(pair.levels())).first) >> 16;
    F32 value = to_float(levels) * floats(pair.d());
    if constexpr (Q::has_minimum) {
        value = value + floats(pair.m());
    }
    store(to, value);
}
#endif

template <class Q>
void dequantise_expanded(PlainBlock<Q> block, const CodebookEntry* codebook, float* to) {
    constexpr int runs = info(Q::type).block / 16;
#pragma GCC unroll 1
    for (int run = 0; run < runs; ++run, to += 16) {
        uint32_t entries[2] = {};
        if constexpr (Q::words > 0) {
            for (int word = 0; word < Q::words; ++word) {
                const uint32_t two = Q::indices(block, run, word);
                entries[word] = low_halves<uint32_t>(codebook[two & 0xFFFFU], codebook[two >> 16]);
            }
        }
        const quant::Planes<uint32_t> planes = Q::planes(block, run, entries);
        float step = 0;
        if constexpr (Q::Shape::super) {
            step = Q::d(block) * static_cast<float>(Q::scale(block, run));
        } else {
            step = Q::step(block, run);
        }
        for (int i = 0; i < 16; ++i) {
            const auto quant = static_cast<int>(planes.at[i / 4] >> i % 4 * 8 & 0xFFU);
            to[i] = step * static_cast<float>(quant - Q::Shape::zero);
        }
    }
}

} // namespace

void dequantise(Type type, const uint8_t* from, size_t stride, uint32_t count, float* to,
                const CodebookEntry* codebook) {
    quant::Expanded::with(type, [&]<class Q>(Q) {
        constexpr size_t block = info(Q::type).block;
        for (size_t i = 0; i < count / block; ++i) {
            dequantise_expanded(PlainBlock<Q>{from + i * stride}, codebook, to + i * block);
        }
    });
    quant::All::with(type, [&]<class Q>(Q) {
        for (size_t i = 0; i < count / Q::block; ++i) {
            dequantise_block(PlainBlock<Q>{from + i * stride}, to + i * Q::block);
        }
    });
}

void dequantise_tiled(Type type, const uint8_t* tiles, size_t tile_stride, uint32_t row,
                      uint32_t count, float* to, const CodebookEntry* codebook) {
    const TypeInfo& format = info(type);
    uint8_t plain[1280];
    const size_t pitch = format.bytes;
    const size_t most = sizeof plain / pitch;
    for (size_t left = count / format.block; left > 0;) {
        const size_t blocks = smaller(most, left);
        for_each_field(type, row,
                       [&](size_t in_block, size_t in_tile, size_t bytes) HEXLOOM_LAMBDA {
#pragma GCC unroll 4
                           for (size_t i = 0; i < blocks; ++i) {
                               __builtin_memcpy(plain + i * pitch + in_block,
                                                tiles + i * tile_stride + in_tile, bytes);
                           }
                       });
        dequantise(type, plain, pitch, blocks * format.block, to, codebook);
        tiles += blocks * tile_stride;
        to += blocks * format.block;
        left -= blocks;
    }
}

} // namespace hexloom::HEXLOOM_ISA
