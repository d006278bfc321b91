#pragma once

// `hexloom` links to neither ggml nor llama.cpp. It starts the user's own programs, and has them
// load one of its modules.

#include <filesystem>
#include <map>
#include <vector>

#include "diagnostics/result.h"

namespace hexloom::tools {

/// Changes to the environment. An empty value removes its variable.
using Settings = std::map<std::string, std::string>;

/// Empty if the variable is not set.
std::string inherited(const char* variable);

/// One of our shared objects, in the build folder or where it was installed.
Result<std::filesystem::path> find_module(const char* name);

/// A path stays as it is. A bare name is looked for on PATH, then among the programs of the
/// llama.cpp that Hexloom was built for.
Result<std::filesystem::path> find_program(const std::string& name);

/// The start of a command that runs a model. The error names the option --llama-bench.
Result<std::vector<std::string>> llama_bench_command(const std::string& name,
                                                     const std::string& model);

/// Replaces this process. Returns only if it cannot.
Error become(std::vector<std::string> command, const Settings& settings);

struct Finished {
    std::string output; ///< standard output and standard error together
    bool succeeded;
};

Result<Finished> run_to_end(const std::vector<std::string>& command, const Settings& settings);

/// The lines of a llama.cpp program that say why it failed, each indented on a new line.
std::string error_lines_of(const std::string& output);

/// A value of LD_PRELOAD for our children, with this module before the user's.
std::string preloading(const std::filesystem::path& module);

} // namespace hexloom::tools
