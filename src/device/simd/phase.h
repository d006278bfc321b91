#pragma once

// For software pipelines that are laid out by hand. clang's schedulers go by the length of chains,
// and leave a scarce unit idle in a quarter of the packets or more.

#include "device/simd/simd.h"

namespace hexloom::HEXLOOM_ISA {

/// Up to four vectors that a piece of work has made.
struct Made {
    U32 a{};
    U32 b{};
    U32 c{};
    U32 d{};
    bool any = false;

    Made() = default;
    HEXLOOM_INLINE Made(U32 one) : Made(one, one) {}
    HEXLOOM_INLINE Made(U32 one, U32 two) : Made(one, two, one, two) {}
    HEXLOOM_INLINE Made(U32 one, U32 two, U32 three, U32 four)
        : a(one), b(two), c(three), d(four), any(true) {}
};

/// Of two pieces, each with one vector or none. The first has one.
HEXLOOM_INLINE Made operator+(const Made& first, const Made& second) {
    return {first.a, second.any ? second.a : first.a};
}

/// Calls of it end phases, of one packet or a few. What a phase's pieces of work have made is ready
/// there, and neither an instruction nor an access to memory moves across. The pieces run in any
/// order, and the first must make something.
struct PhaseEnd {
    bool holds; ///< or else the compiler is free, and drops what is not used

    template <class... Others>
    HEXLOOM_INLINE void operator()([[maybe_unused]] const Made& first,
                                   [[maybe_unused]] const Others&... others) const {
#ifdef __HVX__
        if constexpr (sizeof...(others) < 5) {
            (*this)(first, others..., first);
        } else if (holds) {
            hold(first, (others.any ? others : first)...);
        }
#endif
    }

private:
#ifdef __HVX__
    HEXLOOM_INLINE static void hold(Made p, Made q, Made r, Made s, Made t, Made u) {
        __asm__ volatile(""
                         :
                         : "v"(p.a), "v"(p.b), "v"(p.c), "v"(p.d), "v"(q.a), "v"(q.b), "v"(q.c),
                           "v"(q.d), "v"(r.a), "v"(r.b), "v"(r.c), "v"(r.d), "v"(s.a), "v"(s.b),
                           "v"(s.c), "v"(s.d), "v"(t.a), "v"(t.b), "v"(t.c), "v"(t.d), "v"(u.a),
                           "v"(u.b), "v"(u.c), "v"(u.d)
                         : "memory");
    }
#endif
};

/// A weaker end, which holds only the accesses to memory.
HEXLOOM_INLINE void end_of_accesses() {
#ifdef __HVX__
    __asm__ volatile("" : : : "memory");
#endif
}

/// Clang moves no instruction across this, and ends a packet at it.
HEXLOOM_INLINE void end_packet([[maybe_unused]] bool wanted) {
#ifdef HEXLOOM_SILICON
    if (wanted) {
        __asm__ volatile("");
    }
#endif
}

/// In each lane. It is made once, where clang would make it anew in a crowded loop.
HEXLOOM_INLINE U32 kept_constant(uint32_t word) {
    U32 all = U32{} + word;
#ifdef __HVX__
    __asm__("" : "+v"(all));
#endif
    return all;
}

} // namespace hexloom::HEXLOOM_ISA
