#pragma once

// The settings that the executor reads, and what it says.

#include <string>
#include <string_view>

#include "diagnostics/text.h"

namespace hexloom::executor {

/// An environment variable, or an empty string.
std::string setting(const char* name);
/// Whether STAND_IN_FAULT lists it. Each file opens with the faults that it can have.
bool has_fault(std::string_view name);

/// Prints a line that no test may see: the library has done what it must not.
void complain(std::string_view words);
/// Prints a line if the fault "journal" is set.
void record(std::string_view words);
/// Complains, with the place in the code, and ends the process as a chip's exception would.
[[noreturn]] void fail(std::string_view words);

} // namespace hexloom::executor
