#pragma once

#include <cstdint>
#include <functional>
#include <optional>

namespace hexloom::test {

/// The instructions that this thread executes in a call, whatever else the machine is doing. Each
/// takes microseconds to count. Nothing where they cannot be counted.
std::optional<uint64_t> count_instructions(const std::function<void()>& work);

} // namespace hexloom::test
