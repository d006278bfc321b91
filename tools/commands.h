#pragma once

// The commands of `hexloom`. main.cpp reads the arguments; each command has a file of its own,
// prints to standard output, and gives the process's exit code or what went wrong.

#include <filesystem>
#include <string>
#include <vector>

#include "diagnostics/result.h"

namespace hexloom::tools {

using ExitCode = Result<int>;

struct ExplainRequest {
    std::string model;
    std::string machine = "host";
    std::string profile; ///< a file, which takes the place of the machine
    std::string vtcm;    ///< empty: the machine's own
    uint32_t tokens = 1;
    bool json = false;
    std::string llama_bench = "llama-bench";
    std::vector<std::string> more; ///< options for llama-bench
};

ExitCode explain(const ExplainRequest& request);

struct BenchRequest {
    std::string model;   ///< empty for none
    uint32_t prompt = 0; ///< tokens; 0, here and below, is what takes the slowest some seconds
    uint32_t generate = 0;
    uint32_t rounds = 0;
    bool json = false;
    std::string llama_bench = "llama-bench";
    std::vector<std::string> more; ///< options for llama-bench
};

ExitCode bench(const BenchRequest& request);

/// `program` is to load the plug-in; empty for any of llama.cpp's.
ExitCode doctor(const std::string& program);

/// Lists the weight cache, or empties it. An empty `folder` is that of HEXLOOM_WEIGHT_CACHE.
ExitCode cache(const std::string& folder, bool clear);

ExitCode list_kernels(bool json);

ExitCode report(const std::filesystem::path& trace, bool html);

/// `source` is the folder of a ggml, or of a program that has one.
ExitCode adapt(const std::filesystem::path& source);

/// Returns only if the program could not be started.
ExitCode exec(std::vector<std::string> command);

} // namespace hexloom::tools
