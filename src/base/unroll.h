#pragma once

#include "base/attributes.h"

namespace hexloom {

/// Calls body(0) to body(Count - 1), written out, so that each index is a constant in the body.
template <int Count, class Body> HEXLOOM_INLINE void unrolled(const Body& body) {
#ifdef HEXLOOM_PLAIN_LOOPS
    for (int i = 0; i < Count; ++i) {
        body(i);
    }
#else
    if constexpr (Count > 0) {
        unrolled<Count - 1>(body);
        body(Count - 1);
    }
#endif
}

/// A number as a type, to hand a template argument to a generic lambda.
template <int Value> struct Constant {
    static constexpr int value = Value;
};

} // namespace hexloom
