#pragma once

#include "batch/weight_tiles.h"
#include "device/exec/stream.h"

namespace hexloom::HEXLOOM_ISA {

/// Tiles whole blocks of up to 32 plain rows; rows that are missing become zeros.
const uint8_t* retile(Type type, const Piece& rows, uint8_t* tiles);

} // namespace hexloom::HEXLOOM_ISA
