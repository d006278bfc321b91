#include "host/fuse/rules.h"

namespace hexloom {

// Bits up to 1 << 17 are those of ggml's in-tree Hexagon backend. Hexloom's own start at 1 << 20.
std::span<const Rule> rule_table() {
    static constexpr Rule rules[] = {
        {"ALLREDUCE_ADD", 1U << 1, all_reduce_add},
        {"EXPERT_ROUTING", 1U << 27, expert_routing},
        {"REPEAT_GET_ROWS", 1U << 7, repeated_lookup},
        {"CONCAT_SSM_CONV", 1U << 16, short_conv_concat},
        {"SSM_CONV_SILU", 1U << 12, short_conv_activation},
        {"GDN_CPY", 1U << 6, recurrence_copy},
        {"GDN_STATE", 1U << 15, recurrence_state},
        {"ATTENTION_HADAMARD", 1U << 29, attention_rotations},
        {"RMS_NORM_MUL", 1U << 2, row_chain},
        {"RMS_NORM_MUL_ADD", 1U << 13, row_chain},
        {"RMS_NORM_SCALE", 1U << 11, row_chain},
        {"LAYER_NORM", 1U << 20, row_chain},
        {"UNARY_MUL_GLU", 1U << 8, row_chain},
        {"UNARY_SCALE", 1U << 14, row_chain},
        {"MUL_MUL_SCALAR", 1U << 9, row_chain},
        {"MUL_MAT_ADD", 1U << 3, matmul_epilogue},
        {"MUL_MAT_NX_GLU", 1U << 17, matmul_gate_and_up},
        {"MUL_MAT_NX", 1U << 4, matmul_siblings},
        {"MUL_MAT_NX_MIXED", 1U << 21, matmul_siblings},
        {"MUL_MAT_ID_NX", 1U << 5, matmul_siblings},
        {"MUL_MAT_EPILOGUE", 1U << 22, matmul_epilogue},
        {"EXPERT_SUM", 1U << 28, expert_sum},
        {"BINARY_NX", 1U << 10, row_chain},
        {"ROW_CHAIN", 1U << 23, row_chain},
        {"CACHE_WRITE", 1U << 24, row_chain},
        {"NORM_MUL_MAT", 1U << 25, matmul_prologue},
        {"MUL_MAT_PROLOGUE", 1U << 26, matmul_prologue},
    };
    return rules;
}

} // namespace hexloom
