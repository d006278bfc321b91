#pragma once

// The ops of recurrent layers.

#include "batch/ops/rows.h"

namespace hexloom {

/// A causal convolution over time, with a filter for each channel.
struct ShortConvOp {
    Operand history = no_operand; ///< if present, the time steps before those of `input`
    Operand input = no_operand;   ///< [time, channels, sequences]
    Operand weights = no_operand; ///< [taps, channels]
    Operand output = no_operand;  ///< [channels, tokens, sequences]
    Operand tail = no_operand;    ///< if present, gets the last taps - 1 time steps
    uint8_t padding[3]{};
    Steps<2> epilogue; ///< none has an operand
};

/// The gated delta net and the selective scan are one recurrence. Each head has a matrix of state,
/// and each token does this to its row j:
///
///   row = row * decay;   row = row + key * update;   output[j] = scale * dot(row, query)
///
///   delta rule:  decay = exp(gate)                   update = rate * (value[j] - dot(row, key))
///   scan:        decay = exp(gate * softplus(rate))  update = softplus(rate) * value[j]
struct RecurrenceOp {
    bool delta_rule = false;
    Operand query = no_operand; ///< [width, heads or fewer, tokens, sequences or fewer]
    Operand key = no_operand;
    Operand value = no_operand;       ///< [rows, heads, tokens, sequences]
    Operand gate = no_operand;        ///< [1 or width, heads, ...], repeated as needed
    Operand rate = no_operand;        ///< [1, heads, tokens, sequences]
    Operand state = no_operand;       ///< [width, rows, heads, sequences or places in a cache]
    Operand state_index = no_operand; ///< if present, [1, sequences]: each one's place in `state`
    Operand output = no_operand;      ///< shaped like `value`
    Operand snapshots = no_operand;   ///< [width, rows * heads, sequences, n]: the newest first
    uint16_t padding = 0;
    float scale = 1;
};

/// Recurrences whose state decays by a factor for each channel. With S a head's square state:
///
///   gated     S = diag(decay) S + key value'      output = scale * S' query
///   RWKV-6    the same S; but output = (S before + diag(bonus) key value')' query
///   RWKV-7    S = S diag(decay) + value key' + (S removal) replacement'      output = S query
struct LinearAttentionOp {
    Operand query = no_operand; ///< [width, heads, tokens, sequences], as are the next five
    Operand key = no_operand;
    Operand value = no_operand;
    Operand decay = no_operand;
    Operand removal = no_operand; ///< makes this RWKV-7
    Operand replacement = no_operand;
    Operand bonus = no_operand; ///< [width, heads]; makes this RWKV-6
    Operand state = no_operand; ///< [width, width, heads, sequences]
    Operand output = no_operand;
    Operand next_state = no_operand;
    uint16_t padding = 0;
    float scale = 1;
};

/// Solves triangle * output = right, by forward substitution.
struct SolveTriOp {
    Operand triangle = no_operand;
    Operand right = no_operand;
    Operand output = no_operand;
    uint8_t padding = 0;
};

} // namespace hexloom
