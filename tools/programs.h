#pragma once

// `hexloom` links to neither ggml nor llama.cpp. It starts the user's own programs, and has them
// load one of its modules.

#include <filesystem>
#include <map>
#include <vector>

#include "diagnostics/result.h"

namespace hexloom::tools {

/// One of our shared objects, in the build folder or where it was installed.
Result<std::filesystem::path> find_module(const char* name);

/// A path stays as it is. A bare name is looked for on PATH, then among the programs of the
/// llama.cpp that Hexloom was built for.
Result<std::filesystem::path> find_program(const std::string& name);

/// The same, with an error that names the option --llama-bench.
Result<std::filesystem::path> find_llama_bench(const std::string& name);

/// Replaces this process. Returns only if it cannot. An empty setting removes its variable.
Error become(std::vector<std::string> command, const std::map<std::string, std::string>& settings);

struct Finished {
    std::string output; ///< standard output and standard error together
    bool succeeded;
};

Result<Finished> run_to_end(const std::vector<std::string>& command,
                            const std::map<std::string, std::string>& settings);

/// The same, for its output alone.
Result<std::string> output_of(const std::vector<std::string>& command,
                              const std::map<std::string, std::string>& settings);

/// The lines of a llama.cpp program that say why it failed, each indented on a new line.
std::string error_lines_of(const std::string& output);

/// A name for a file that our children can open, and that has none of the characters at which they
/// would split it: llama-bench does so at commas.
std::string plain_path(const std::string& path, const char* special);

/// A value of LD_PRELOAD for our children, with this module before the user's.
std::string preloading(const std::filesystem::path& module);

} // namespace hexloom::tools
