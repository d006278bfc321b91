#pragma once

#include <span>

#include "batch/ops/matmul.h"
#include "batch/plans/hmx.h"

namespace hexloom {

/// One way in which a matrix unit multiplies. A unit with several input types has a row for each.
struct MatrixUnit {
    const char* name;
    uint32_t rows; ///< of one product's left side and of its result
    uint32_t columns;
    uint32_t depth;
    Type input;
    Type accumulator;
    bool shared; ///< by all workers, who take turns; else each has its own
};

inline constexpr MatrixUnit hmx_units[] = {
    {"HMX F16", matrix_side, matrix_side, matrix_side, Type::F16, Type::F32, true},
    {"HMX int8", left_rows(TileFormat::Bytes), matrix_side, matrix_side, Type::I8, Type::I32, true},
};
/// Before version 73, or with int8 switched off.
inline constexpr std::span<const MatrixUnit> hmx_half_units{hmx_units, 1};

inline constexpr MatrixUnit amx_units[] = {
    {"AMX int8", amx_tokens, 16, 64, Type::I8, Type::I32, false},
};

} // namespace hexloom
