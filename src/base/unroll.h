#pragma once

#include "base/attributes.h"

namespace hexloom {

/// The numbers from 0 to Count - 1, in the base class UpTo<0, Index...>. Types recurse here so that
/// calls need not: the time to inline a chain of calls grows with the square of its length.
template <int Count, int... Index> struct UpTo : UpTo<Count - 1, Count - 1, Index...> {};

template <int... Index> struct UpTo<0, Index...> {
    template <class Body> HEXLOOM_INLINE void operator()(const Body& body) const {
#ifdef HEXLOOM_PLAIN_LOOPS
        for (int i = 0; i < static_cast<int>(sizeof...(Index)); ++i) {
            body(i);
        }
#else
        (body(Index), ...);
#endif
    }
};

/// unrolled<Count>(body) calls body(0) to body(Count - 1), written out, so that each index is a
/// constant in the body.
template <int Count> inline constexpr UpTo<Count> unrolled{};

/// A number as a type, to hand a template argument to a generic lambda.
template <int Value> struct Constant {
    static constexpr int value = Value;
};

} // namespace hexloom
