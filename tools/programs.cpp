#include "programs.h"

#include <sstream>
#include <utility>

#include "bench/logits.h"
#include "os/library.h"
#include "os/path.h"

namespace hexloom::tools {

namespace fs = std::filesystem;

std::string inherited(const char* variable) {
    const char* given = std::getenv(variable);
    return given != nullptr ? given : "";
}

Result<fs::path> find_module(const char* name) {
    const std::string file = os::library_file(name);
    const fs::path here = os::file_that_holds(reinterpret_cast<void*>(find_module)).parent_path();
    const fs::path installed = (here / HEXLOOM_MODULES_FROM_BIN).lexically_normal();
    for (const fs::path& folder : {here, installed}) {
        if (fs::exists(folder / file)) {
            return fs::path(os::plain_path(folder.string(), "")) / file;
        }
    }
    return error("{} is neither in '{}' nor in '{}'", file, here.string(), installed.string());
}

Result<fs::path> find_program(const std::string& name) {
    if (name.find_first_of(os::folder_separators) != std::string::npos) {
        return fs::path(name);
    }
    std::istringstream folders(inherited("PATH") + os::list_separator + HEXLOOM_PROGRAM_DIR);
    for (std::string folder; std::getline(folders, folder, os::list_separator);) {
        if (std::optional<fs::path> program = os::program_in(folder, name)) {
            return std::move(*program);
        }
    }
    return error("there is no program named '{}' on PATH", name);
}

Result<std::vector<std::string>> llama_bench_command(const std::string& name,
                                                     const std::string& model) {
    const fs::path program = HEXLOOM_TRY(find_program(name).reworded(
        "{}; models are run by llama.cpp, so give the path of its llama-bench with --llama-bench"));
    // llama-bench splits a value at commas.
    return std::vector<std::string>{program.string(), "-m", os::plain_path(model, ",")};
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

void preload(const fs::path& module, Settings& settings) {
    if (os::is_windows) {
        settings[next_backend_variable] =
            std::exchange(settings["GGML_BACKEND_PATH"], module.string());
        return;
    }
    const std::string others = inherited("LD_PRELOAD");
    settings["LD_PRELOAD"] =
        os::plain_path(module.string(), ": ") + (others.empty() ? "" : ":" + others);
}

} // namespace hexloom::tools
