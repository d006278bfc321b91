#pragma once

// The commands of `hexloom`. main.cpp reads the arguments; each command has a file of its own,
// prints to standard output, and gives the process's exit code or what went wrong.

#include <string>
#include <vector>

#include "host/support/result.h"

namespace hexloom::tools {

using ExitCode = Result<int>;

/// Returns only if the program could not be started.
ExitCode exec(std::vector<std::string> command);

} // namespace hexloom::tools
