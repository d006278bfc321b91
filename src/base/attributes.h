#pragma once

// Inner loops depend on inlining: their plane numbers must become constants, and their vectors must
// stay in registers. The checked target gives that up for a quick build under sanitizers.
#ifdef HEXLOOM_PLAIN_LOOPS
#define HEXLOOM_LAMBDA
#else
#define HEXLOOM_LAMBDA __attribute__((always_inline))
#endif
#define HEXLOOM_INLINE HEXLOOM_LAMBDA inline
