#pragma once

// `hexloom` links to neither ggml nor llama.cpp. It starts the user's own programs, and has them
// load one of its modules.

#include <filesystem>
#include <vector>

#include "diagnostics/result.h"
#include "os/process.h"

namespace hexloom::tools {

using os::Finished;
using os::run_to_end;
using os::Settings;

/// Empty if the variable is not set.
std::string inherited(const char* variable);

/// One of our shared objects, by its name on Linux, in the build folder or where it was installed.
Result<std::filesystem::path> find_module(const char* name);

/// A path stays as it is. A bare name is looked for on PATH, then among the programs of the
/// llama.cpp that Hexloom was built for.
Result<std::filesystem::path> find_program(const std::string& name);

/// The start of a command that runs a model. The error names the option --llama-bench.
Result<std::vector<std::string>> llama_bench_command(const std::string& name,
                                                     const std::string& model);

/// The lines of a llama.cpp program that say why it failed, each indented on a new line.
std::string error_lines_of(const std::string& output);

/// Has a llama.cpp that gets these settings load a module of preload/, before any of the user's.
/// GGML_BACKEND_PATH must be among them already.
void preload(const std::filesystem::path& module, Settings& settings);

} // namespace hexloom::tools
