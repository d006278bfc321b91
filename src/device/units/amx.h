#pragma once

// Intel's AMX: each thread has eight tile registers of up to 16 rows by 64 bytes. A product takes
// rows of signed bytes on the left. On the right it takes planes, in which each of 16 columns owns
// four bytes: the layout of a panel. tests/emulated/amx.h has a model of these instructions.

#include "base/arithmetic.h"

namespace hexloom::HEXLOOM_ISA {

/// The operand of ldtilecfg. With palette 0 it releases the tiles.
struct alignas(64) AmxConfig {
    uint8_t palette = 0;
    uint8_t reserved[15] = {};
    uint16_t row_bytes[16] = {};
    uint8_t rows[16] = {};
};

#ifdef HEXLOOM_EMULATED_X86

using Amx = emulated::Amx;

#else

// Assembly, since GCC's intrinsics neither take a template's constants nor say what they read.
struct Amx {
    HEXLOOM_INLINE static void load_config(const void* config) {
        __asm__ volatile("ldtilecfg (%0)" : : "r"(config) : "memory");
    }
    HEXLOOM_INLINE static void store_config(void* config) {
        __asm__ volatile("sttilecfg (%0)" : : "r"(config) : "memory");
    }
    template <int Tile> HEXLOOM_INLINE static void zero() {
        __asm__ volatile("tilezero %%tmm%c0" : : "i"(Tile));
    }
    template <int Tile> HEXLOOM_INLINE static void load(const void* from, size_t stride) {
        __asm__ volatile("tileloadd (%0,%1,1), %%tmm%c2"
                         :
                         : "r"(from), "r"(stride), "i"(Tile)
                         : "memory");
    }
    template <int Tile> HEXLOOM_INLINE static void store(void* to, size_t stride) {
        __asm__ volatile("tilestored %%tmm%c2, (%0,%1,1)"
                         :
                         : "r"(to), "r"(stride), "i"(Tile)
                         : "memory");
    }
    /// Sums += Left * Right
    template <int Sums, int Left, int Right, bool SignedRight>
    HEXLOOM_INLINE static void multiply() {
        if constexpr (SignedRight) {
            __asm__ volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0"
                             :
                             : "i"(Sums), "i"(Left), "i"(Right));
        } else {
            __asm__ volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0"
                             :
                             : "i"(Sums), "i"(Left), "i"(Right));
        }
    }
};

#endif

} // namespace hexloom::HEXLOOM_ISA
