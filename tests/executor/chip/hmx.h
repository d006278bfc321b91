#pragma once

// The matrix unit, as far as products of whole tiles go. Its thread runs on while it works, until
// it needs the unit for more products or touches the tile that was stored last.

#include "chip/threads.h"

namespace hexloom::executor::hmx {

enum Format : uint8_t { Halves, Bytes, WideBytes };

/// The two registers of an operand: where it lies, and its bytes less one.
struct Run {
    uint32_t address;
    uint32_t range;
};

inline bool has_power;
inline const Thread* owner;

/// Leaves nothing in the unit that its next owner could rely on.
void forget();
void load_conversion(uint32_t address);
void clear(Format format);
void accumulate(Format format, Run activations, Run weights);
void store_halves(uint32_t address, bool keep_sums);
/// Converts and stores in one instruction, without saturating.
void store_bytes(uint32_t address, bool keep_sums);
void convert_to_bytes(uint32_t control);
void store_converted(uint32_t address);

void await();
void await_tile(uint32_t address);

} // namespace hexloom::executor::hmx
