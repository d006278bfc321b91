#pragma once

// A process asks for AMX only when a batch needs it, which is after the batch was planned. If it
// cannot be had then, the plan still serves: the vector units work on the same panels, and give the
// same bits.

#include <cstdint>
#include <span>
#include <vector>

namespace hexloom {

bool uses_amx(std::span<const uint8_t> batch);

/// The same batch for the vector units. One that has been damaged stays so.
std::vector<uint8_t> without_amx(std::span<const uint8_t> batch);

} // namespace hexloom
