#pragma once

#include <span>
#include <string>

namespace hexloom::os::win32 {

/// The line that the C library of a program splits into these words again.
std::string command_line_of(std::span<const std::string> words);

} // namespace hexloom::os::win32
