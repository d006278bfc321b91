#pragma once

// Starting other programs, for the `hexloom` command.

#include <filesystem>
#include <map>
#include <optional>
#include <vector>

#include "diagnostics/result.h"

namespace hexloom::os {

/// Changes to the environment. An empty value removes its variable.
using Settings = std::map<std::string, std::string>;

/// The program of that name in an entry of PATH. On Windows the name need not have its suffix.
std::optional<std::filesystem::path> program_in(std::string folder, const std::string& name);

/// A name for a file that our children can open, and that has none of the characters at which they
/// would split it. It is the path itself if that will do, or if there is no other.
std::string plain_path(const std::string& path, const char* special);

/// Replaces this process; or on Windows, which cannot, waits for the program and ends as it does.
/// Returns only if the program cannot be started.
Error become(std::vector<std::string> command, const Settings& settings);

struct Finished {
    std::string output; ///< standard output and standard error together
    bool succeeded;
};

Result<Finished> run_to_end(const std::vector<std::string>& command, const Settings& settings);

/// Has a console show this process's output as UTF-8.
void print_utf8();

} // namespace hexloom::os
