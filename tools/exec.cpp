// `hexloom exec`: gives a program what it needs to load the plug-in, and becomes it.

#include <cstdio>
#include <cstdlib>

#include "commands.h"
#include "cpu_options.h"
#include "os/mailbox.h"
#include "programs.h"

namespace hexloom::tools {
namespace {

constexpr int patience_seconds = 30;

using Settings = std::map<std::string, std::string>;

std::string inherited(const char* variable) {
    const char* given = std::getenv(variable);
    return given != nullptr ? given : "";
}

std::string joined(const std::string& first, const std::string& second) {
    return first + (first.empty() || second.empty() ? "" : ":") + second;
}

/// For programs that do not look at GGML_BACKEND_PATH: python/sitecustomize.py serves Python's
/// bindings, and preload/llama_hook.cpp serves llama.cpp. These variables cannot hold a colon.
void add_hooks(const std::filesystem::path& modules, Settings& settings) {
    const std::filesystem::path hook = modules / "preload" / "libhexloom-llama-hook.so";
    if (modules.string().find(':') != std::string::npos) {
        return;
    }
    settings["PYTHONPATH"] = joined(modules / "python", inherited("PYTHONPATH"));
    if (!std::filesystem::exists(hook)) {
        return;
    }
    const bool has_space = hook.string().find(' ') != std::string::npos; // nor can LD_PRELOAD this
    settings["LD_PRELOAD"] = joined(inherited("LD_PRELOAD"), has_space ? hook.filename() : hook);
    if (has_space) {
        settings["LD_LIBRARY_PATH"] = joined(inherited("LD_LIBRARY_PATH"), hook.parent_path());
    }
}

std::string watch_for_load(const std::string& name) {
    return os::Mailbox::watch(patience_seconds, [&](os::Mailbox::Silence silence) {
        const std::string line =
            silence == os::Mailbox::Silence::Overdue
                ? text("hexloom: {} has not loaded the plug-in in {} seconds\n", name,
                       patience_seconds)
                : text("hexloom: {} never loaded the plug-in, so it ran without Hexloom. A program "
                       "must have ggml as a shared library, and call ggml_backend_load_all.\n",
                       name);
        static_cast<void>(std::fputs(line.c_str(), stderr));
    });
}

} // namespace

ExitCode exec(std::vector<std::string> command) {
    const Result<std::filesystem::path> plugin = find_module("libggml-hexloom.so");
    const Result<std::filesystem::path> program = find_program(command[0]);
    if (!plugin || !program) {
        return plugin ? program.error() : plugin.error();
    }
    Settings settings = {{"GGML_BACKEND_PATH", *plugin},
                         {"HEXLOOM_REQUIRE", "1"},
                         {"HEXLOOM_NOTIFY", watch_for_load(program->filename())}};
    add_hooks(plugin->parent_path(), settings);
    if (const std::string cores = cores_asked_for(command);
        !cores.empty() && inherited("HEXLOOM_CPUS").empty()) {
        settings["HEXLOOM_CPUS"] = cores;
    }
    // Without it, the client of a tensor split has an RPC server listen on every interface.
    if (std::getenv("GGML_RPC_NO_COMM") == nullptr) {
        settings["GGML_RPC_NO_COMM"] = "1";
    }
    command[0] = *program;
    const Error failure = become(std::move(command), settings);
    os::Mailbox::send(settings["HEXLOOM_NOTIFY"], "-");
    return failure;
}

} // namespace hexloom::tools
