// `hexloom exec`: gives a program what it needs to load the plug-in, and becomes it.

#include <algorithm>
#include <bitset>
#include <charconv>
#include <cstdio>
#include <cstdlib>

#include "commands.h"
#include "os/mailbox.h"
#include "os/path.h"
#include "programs.h"

namespace hexloom::tools {
namespace {

constexpr int patience_seconds = 30;

/// As many as llama.cpp's masks hold.
using LlamaCores = std::bitset<512>;

/// Hexadecimal, with or without 0x.
LlamaCores cores_in_mask(std::string_view mask) {
    mask.remove_prefix(mask.starts_with("0x") ? 2 : 0);
    LlamaCores cores;
    for (const char& digit : mask) {
        unsigned bits = 0;
        if (std::from_chars(&digit, &digit + 1, bits, 16).ec != std::errc()) {
            return {};
        }
        cores = cores << 4 | LlamaCores(bits);
    }
    return cores;
}

/// FIRST-LAST, of which either may be left out.
LlamaCores cores_in_range(const std::string& range) {
    LlamaCores cores;
    size_t first = 0;
    size_t last = cores.size() - 1;
    const char* const end = range.data() + range.size();
    const char* dash = std::from_chars(range.data(), end, first).ptr;
    if (dash == end || *dash != '-' || std::from_chars(dash + 1, end, last).ptr != end) {
        return {};
    }
    for (size_t core = first; core <= last && core < cores.size(); ++core) {
        cores.set(core);
    }
    return cores;
}

/// The cores that llama.cpp's -C and -Cr name in a command, as HEXLOOM_CPUS lists them. llama.cpp
/// tells only its CPU backend. Empty if there are none; a bad value is left for it to refuse.
std::string cores_asked_for(const std::vector<std::string>& command) {
    LlamaCores cores;
    bool is_llama = false; // other programs have a -C of their own
    for (size_t i = 0; i + 1 < command.size(); ++i) {
        std::string word = command[i];
        std::ranges::replace(word, '_', '-');
        const std::string& value = command[i + 1];
        if (word == "--cpu-mask" || (word == "-C" && (is_llama || value.starts_with("0x")))) {
            cores |= cores_in_mask(value);
        } else if (word == "--cpu-range" || word == "-Cr") {
            cores |= cores_in_range(value);
        }
        is_llama = is_llama ||
                   word.substr(word.find_last_of(os::folder_separators) + 1).starts_with("llama");
    }
    std::string list;
    for (size_t first = 0; first < cores.size(); ++first) {
        size_t last = first;
        while (cores[first] && last + 1 < cores.size() && cores[last + 1]) {
            ++last;
        }
        if (cores[first]) {
            list += (list.empty() ? "" : ",") + std::to_string(first);
            list += last > first ? "-" + std::to_string(last) : "";
        }
        first = last;
    }
    return list;
}

std::string path_list(const std::string& first, const std::string& second) {
    return first.empty() || second.empty() ? first + second : first + os::list_separator + second;
}

/// For programs that do not look at GGML_BACKEND_PATH: python/sitecustomize.py serves Python's
/// bindings, and preload/llama_hook.cpp serves llama.cpp on Linux. No entry of these variables can
/// hold their separator.
void add_hooks(const std::filesystem::path& modules, Settings& settings) {
    const std::filesystem::path hook = modules / "preload" / "libhexloom-llama-hook.so";
    if (modules.string().find(os::list_separator) != std::string::npos) {
        return;
    }
    settings["PYTHONPATH"] = path_list((modules / "python").string(), inherited("PYTHONPATH"));
    if (!std::filesystem::exists(hook)) {
        return;
    }
    const bool has_space = hook.string().find(' ') != std::string::npos; // nor can LD_PRELOAD this
    settings["LD_PRELOAD"] =
        path_list(inherited("LD_PRELOAD"), (has_space ? hook.filename() : hook).string());
    if (has_space) {
        settings["LD_LIBRARY_PATH"] =
            path_list(inherited("LD_LIBRARY_PATH"), hook.parent_path().string());
    }
}

std::string watch_for_load(const std::string& name) {
    return os::Mailbox::watch(patience_seconds, [name](os::Mailbox::Silence silence) {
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
    const std::filesystem::path plugin = HEXLOOM_TRY(find_module("libggml-hexloom.so"));
    const std::filesystem::path program = HEXLOOM_TRY(find_program(command[0]));
    Settings settings = {{"GGML_BACKEND_PATH", plugin.string()},
                         {"HEXLOOM_REQUIRE", "1"},
                         {"HEXLOOM_NOTIFY", watch_for_load(program.filename().string())}};
    add_hooks(plugin.parent_path(), settings);
    if (const std::string cores = cores_asked_for(command);
        !cores.empty() && inherited("HEXLOOM_CPUS").empty()) {
        settings["HEXLOOM_CPUS"] = cores;
    }
    // Without it, the client of a tensor split has an RPC server listen on every interface.
    if (std::getenv("GGML_RPC_NO_COMM") == nullptr) {
        settings["GGML_RPC_NO_COMM"] = "1";
    }
    command[0] = program.string();
    const Error failure = os::become(std::move(command), settings);
    os::Mailbox::send(settings["HEXLOOM_NOTIFY"], "-");
    return failure;
}

} // namespace hexloom::tools
