#pragma once

// Sequences that share a KV cache get whatever cells are free, so a key's cell says nothing about
// its place in its sequence. Attention that must not depend on the cells gives each key that a
// query sees a slot instead. The keys take neighbouring slots in the order in which they were
// written, and the oldest has its position in the sequence: zero, unless a window has left earlier
// keys behind. Blocks, segments and partial sums are then cut by slot.
//
// A mask says which cells a query sees, but not how old they are. A cache's history does:
//
//   row 0   [when cell 0 was written] ... [when the last cell was] [the clock]
//   row 1   [1 + the position of cell 0, or 0 while no query has seen it] ...
//
// One op works out the slots for all layers that share a mask.

#include "batch/format.h"

namespace hexloom {

/// Blocks of keys divide it, and a host's segments are this long.
inline constexpr uint32_t slot_period = 288;
inline constexpr uint32_t max_ranked_block = 48;
inline constexpr uint32_t no_cell = 0xFFFFFFFF;

/// What one row of a mask sees. If its cells are scattered, a word for each period that its slots
/// touch follows: where in the order of all cells the first key of that period is.
struct KeyRanks {
    uint32_t first_slot;
    uint32_t end_slot;
    uint32_t first_cell; ///< if its cells ascend with no gap; else no_cell
    /// It continues the row before it: neither end of its slots is earlier, a slot that both have
    /// is the same cell, and both are scattered or neither is.
    uint16_t continues;
    uint16_t biased; ///< the mask is not zero for all of its keys
};

/// So many keys touch at most so many periods.
constexpr uint64_t most_periods(uint64_t keys) { return ceil_div(keys, slot_period) + 1; }

struct RankKeysOp {
    Operand mask = no_operand;  ///< F16 [keys, tokens, 1, sequences]
    Operand ranks = no_operand; ///< I32 [words, tokens, 1, sequences]: a KeyRanks in each row
    Operand order = no_operand; ///< I32 [keys, 1, 1, sequences]: the cells, the oldest first
    /// I32 [cells + 1, 2]. Without one, a later cell counts as younger.
    Operand history = no_operand;
    Operand written = no_operand; ///< [1, cells]: those that this graph has written, in order
    /// There is no history, but all tokens of a sequence are in the batch, and so give positions.
    bool whole_sequences = false;
    uint16_t padding = 0;
    uint32_t first_cell = 0;     ///< of the history, for the first key of the mask
    uint32_t sequence_cells = 0; ///< from one sequence's keys to the next one's
};

} // namespace hexloom
