#pragma once

#include "device/simd/simd.h"

namespace hexloom::HEXLOOM_ISA {

/// While one lives, its thread takes F32 numbers below 2^-126 for zero. Some processors need a
/// hundred times as long for those, and in a sum of products each is used many times. Elementwise
/// steps stay outside, so that they round as IEEE does, fused or not. The NPU has no such cost.
class SubnormalsAsZero {
public:
    HEXLOOM_INLINE SubnormalsAsZero() : callers_(mode()) { set_mode(callers_ | flush); }
    SubnormalsAsZero(const SubnormalsAsZero&) = delete;
    SubnormalsAsZero& operator=(const SubnormalsAsZero&) = delete;
    HEXLOOM_INLINE ~SubnormalsAsZero() { set_mode(callers_); }

private:
#if defined(HEXLOOM_SCRATCHPAD)
    using Mode = uint32_t;
    static constexpr Mode flush = 0;

    HEXLOOM_INLINE static Mode mode() { return 0; }
    HEXLOOM_INLINE static void set_mode(Mode /*to*/) {}
#elif defined(__x86_64__)
    using Mode = uint32_t;
    static constexpr Mode flush = 0x8040; ///< MXCSR's FTZ and DAZ

    HEXLOOM_INLINE static Mode mode() {
        Mode now = 0;
        __asm__ volatile("stmxcsr %0" : "=m"(now));
        return now;
    }
    HEXLOOM_INLINE static void set_mode(Mode to) {
        __asm__ volatile("ldmxcsr %0" : : "m"(to) : "memory");
    }
#elif defined(__aarch64__)
    using Mode = uint64_t;
    static constexpr Mode flush = 1U << 24; ///< FPCR's FZ

    HEXLOOM_INLINE static Mode mode() {
        Mode now = 0;
        __asm__ volatile("mrs %0, fpcr" : "=r"(now));
        return now;
    }
    HEXLOOM_INLINE static void set_mode(Mode to) {
        __asm__ volatile("msr fpcr, %0" : : "r"(to) : "memory");
    }
#endif

    Mode callers_;
};

} // namespace hexloom::HEXLOOM_ISA
