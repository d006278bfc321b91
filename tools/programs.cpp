#include "programs.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <iostream>
#include <sstream>

namespace hexloom::tools {
namespace {

namespace fs = std::filesystem;

/// A name for a file that our children can open, and that has none of the characters at which they
/// would split it: llama-bench does so at commas.
std::string plain_path(const std::string& path, const char* special) {
    const bool plain = path.find_first_of(special) == std::string::npos;
    const int descriptor = plain ? -1 : open(path.c_str(), O_RDONLY);
    return descriptor < 0 ? path : text("/proc/self/fd/{}", descriptor);
}

} // namespace

std::string inherited(const char* variable) {
    const char* given = std::getenv(variable);
    return given != nullptr ? given : "";
}

Result<fs::path> find_module(const char* name) {
    const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
    const fs::path installed = (here / HEXLOOM_MODULES_FROM_BIN).lexically_normal();
    for (const fs::path& folder : {here, installed}) {
        if (fs::exists(folder / name)) {
            return folder / name;
        }
    }
    return error("{} is neither in '{}' nor in '{}'", name, here.string(), installed.string());
}

Result<fs::path> find_program(const std::string& name) {
    if (name.find('/') != std::string::npos) {
        return fs::path(name);
    }
    std::istringstream folders(text("{}:{}", inherited("PATH"), HEXLOOM_PROGRAM_DIR));
    for (std::string folder; std::getline(folders, folder, ':');) {
        fs::path candidate = fs::path(folder) / name;
        if (access(candidate.c_str(), X_OK) == 0 && fs::is_regular_file(candidate)) {
            return candidate;
        }
    }
    return error("there is no program named '{}' on PATH", name);
}

Result<std::vector<std::string>> llama_bench_command(const std::string& name,
                                                     const std::string& model) {
    const Result<fs::path> program = find_program(name);
    if (!program) {
        return error("{}; models are run by llama.cpp, so give the path of its llama-bench with "
                     "--llama-bench",
                     program.error().message);
    }
    return std::vector<std::string>{*program, "-m", plain_path(model, ",")};
}

Error become(std::vector<std::string> command, const Settings& settings) {
    for (const auto& [name, value] : settings) {
        value.empty() ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1);
    }
    std::vector<char*> arguments(command.size() + 1);
    for (size_t i = 0; i < command.size(); ++i) {
        arguments[i] = command[i].data();
    }
    execv(arguments[0], arguments.data());
    return error("cannot run {}: {}", command[0], std::strerror(errno));
}

Result<Finished> run_to_end(const std::vector<std::string>& command, const Settings& settings) {
    int ends[2];
    const pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0) {
        return error("cannot start {}: {}", command[0], std::strerror(errno));
    }
    if (child == 0) {
        dup2(ends[1], STDOUT_FILENO);
        dup2(ends[1], STDERR_FILENO);
        const Error failure = become(command, settings);
        std::cerr << "error: " << failure.message << '\n';
        _exit(127);
    }
    close(ends[1]);
    std::string output;
    char block[4096];
    for (ssize_t count = 0; (count = read(ends[0], block, sizeof block)) > 0;) {
        output.append(block, count);
    }
    close(ends[0]);
    int status = 0;
    if (waitpid(child, &status, 0) == child && WIFSIGNALED(status)) {
        output += text("\nerror: {} was ended by: {}", command[0], strsignal(WTERMSIG(status)));
    }
    return Finished{output, status == 0};
}

std::string error_lines_of(const std::string& output) {
    std::istringstream lines(output);
    std::string causes;
    std::string consequences;
    for (std::string line; std::getline(lines, line);) {
        const auto has = [&](const char* words) { return line.find(words) != std::string::npos; };
        // The search for backends fails in every folder but one, and a model's metadata, tokens and
        // tensors may have any words in them.
        const bool is_noise =
            line.starts_with("ggml_backend_load") || line.starts_with("load_backend") ||
            line.starts_with("llama_model_loader:") || line.starts_with("print_info:") ||
            line.starts_with("load:") || line.starts_with("create_tensor:");
        const bool complains = line.starts_with("hexloom: the program has") ||
                               line.starts_with("llama_init_from_model:") || has("error") ||
                               has("failed");
        const bool follows = !has("error loading model") &&
                             (has("failed to load model") || has("failed to create context"));
        if (complains && !is_noise) {
            (follows ? consequences : causes) += "\n  " + line;
        }
    }
    return causes.empty() ? consequences : causes;
}

std::string preloading(const fs::path& module) {
    const char* preloaded = std::getenv("LD_PRELOAD");
    return plain_path(module, ": ") + (preloaded != nullptr ? text(":{}", preloaded) : "");
}

} // namespace hexloom::tools
