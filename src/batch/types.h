#pragma once

#include "base/arithmetic.h"

namespace hexloom {

// clang-format off
enum class Type : uint8_t {
    F32, F16, BF16, I8, I16, I32, I64,
    Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, IQ4_NL, MXFP4, Q1_0, Q2_0,
    Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_XS,
    IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S, TQ1_0, TQ2_0, NVFP4,
    F8_E4M3,
    Count
};
// clang-format on

/// A quantised block is a run of 4-byte words, with up to four bytes of scales before or after it.
struct TypeInfo {
    const char* name; ///< as ggml spells it
    uint32_t block;   ///< elements in a block
    uint32_t bytes;   ///< bytes in a block
    uint32_t head = 0;
    uint32_t tail = 0;
    uint32_t entries = 0; ///< of its codebook, if it has one; see codebook.h

    [[nodiscard]] constexpr bool quantised() const { return block > 1; }
    [[nodiscard]] constexpr uint32_t words() const { return (bytes - head - tail) / 4; }
};

inline constexpr TypeInfo type_table[] = {
    {"f32", 1, 4},
    {"f16", 1, 2},
    {"bf16", 1, 2},
    {"i8", 1, 1},
    {"i16", 1, 2},
    {"i32", 1, 4},
    {"i64", 1, 8},
    {"q8_0", 32, 34, 2},
    {"q4_0", 32, 18, 2},
    {"q4_1", 32, 20, 4},
    {"q5_0", 32, 22, 2},
    {"q5_1", 32, 24, 4},
    {"iq4_nl", 32, 18, 2},
    {"mxfp4", 32, 17, 1},
    {"q1_0", 128, 18, 2},
    {"q2_0", 64, 18, 2},
    {"q2_K", 256, 84, 0, 4},
    {"q3_K", 256, 110, 0, 2},
    {"q4_K", 256, 144, 4},
    {"q5_K", 256, 176, 4},
    {"q6_K", 256, 210, 0, 2},
    {"iq4_xs", 256, 136, 4},
    {"iq1_s", 256, 50, 2, 0, 2048},
    {"iq1_m", 256, 56, 0, 0, 2048},
    {"iq2_xxs", 256, 66, 2, 0, 256},
    {"iq2_xs", 256, 74, 2, 0, 512},
    {"iq2_s", 256, 82, 2, 0, 1024},
    {"iq3_xxs", 256, 98, 2, 0, 256},
    {"iq3_s", 256, 110, 2, 0, 512},
    {"tq1_0", 256, 54, 0, 2},
    {"tq2_0", 256, 66, 0, 2},
    {"nvfp4", 64, 36},
    {"f8_e4m3", 1, 1},
};
static_assert(sizeof type_table / sizeof *type_table == static_cast<size_t>(Type::Count));

HEXLOOM_INLINE constexpr const TypeInfo& info(Type type) {
    return type_table[static_cast<size_t>(type)];
}

HEXLOOM_INLINE constexpr bool is_float(Type type) { return type <= Type::BF16; }

/// Whether kernels can read it as real numbers, and so as weights.
HEXLOOM_INLINE constexpr bool is_real(Type type) { return is_float(type) || type >= Type::Q8_0; }

/// Whether it is a quantised type that a KV cache may have.
HEXLOOM_INLINE constexpr bool is_cache_block(Type type) {
    return type >= Type::Q8_0 && type <= Type::IQ4_NL;
}

/// Whether a matmul always expands its tiles into a panel of bytes; see quant/expanded_formats.h.
HEXLOOM_INLINE constexpr bool is_expanded(Type type) {
    return type >= Type::IQ1_S && type <= Type::NVFP4;
}

/// Whether it has blocks of 256 whose scales change every 16 columns, and not every 32 or more.
constexpr bool has_short_sub_blocks(Type type) {
    return type == Type::Q2_K || type == Type::Q3_K || type == Type::Q6_K || type == Type::IQ1_M ||
           type == Type::IQ2_XS || type == Type::IQ2_S;
}

/// Bytes of `elements` neighbours in a row: whole blocks, for a quantised type.
template <class Count> HEXLOOM_INLINE constexpr Count row_bytes(Type type, Count elements) {
    const TypeInfo& format = info(type);
    return (format.quantised() ? elements / format.block : elements) * format.bytes;
}

} // namespace hexloom
