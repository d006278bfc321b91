// `hexloom doctor`: what this machine has, whether each target gives right answers on it, and
// whether a program gets a device.

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <regex>
#include <sstream>

#include "chips.h"
#include "commands.h"
#include "diagnostics/log.h"
#include "format.h"
#include "host/runtime/self_test.h"
#include "os/environment.h"
#include "os/system.h"
#include "programs.h"
#include "targets/cpu/cpu.h"
#include "targets/targets.h"

namespace hexloom::tools {
namespace {

/// Flushed, so that it is there if the next step takes us down.
template <class... Args>
void say(fmt::format_string<const Args&...> format, const Args&... arguments) {
    std::cout << printable(text(format, arguments...)) << '\n' << std::flush;
}

void show_system() {
    say("Hexloom " HEXLOOM_VERSION ", built for ggml " HEXLOOM_GGML_VERSION);
    say("System: {}", os::system_name());
    say("Chip: {}", this_chip());
    const std::string sets = joined(instruction_sets(), ", ", [](const InstructionSet& set) {
        return text("{}{}", set.name, set.usable ? "" : " (not on this processor)");
    });
    say("Instruction sets: {}", sets.empty() ? "none was built" : sets);
    for (const std::string& name : os::environment_names()) {
        const char* value = std::getenv(name.c_str());
        if (value != nullptr && (name.starts_with("HEXLOOM_") || name.starts_with("GGML_") ||
                                 name.ends_with("DSP_LIBRARY_PATH"))) {
            say("Setting: {}={}", name, value);
        }
    }
}

bool examine(const std::string& target, Options options) {
    say("\nTarget {}:", target);
    options.targets = {target};
    const std::vector<std::unique_ptr<Device>> devices = open_devices(options);
    bool well = !devices.empty();
    for (const std::unique_ptr<Device>& device : devices) {
        const Result<> passed = check_known_answers(*device);
        say("  self-test: {}", passed ? "passed"
                                      : "FAILED: " + passed.error().message +
                                            "; use another target, and send us this report");
        well = well && passed;
    }
    return well;
}

/// The one that was asked for, or any of llama.cpp's that can list its devices.
Result<std::filesystem::path> program_to_try(const std::string& asked) {
    if (!asked.empty()) {
        return find_program(asked);
    }
    for (const char* name : {"llama-bench", "llama-cli", "llama-server", "llama-completion"}) {
        if (Result<std::filesystem::path> program = find_program(name)) {
            return program;
        }
    }
    return error("no program of llama.cpp is on PATH; name one with --program");
}

/// The copy that programs are told to load, or else the one that `hexloom exec` would give them.
Result<std::filesystem::path> plugin_to_try() {
    const std::filesystem::path path = inherited("GGML_BACKEND_PATH");
    if (path.filename().string().find("hexloom") != std::string::npos) {
        return path;
    }
    return find_module("libggml-hexloom.so");
}

/// Has the program load the plug-in, with the user's options. Gives the devices that it lists.
Result<std::string> devices_of(const std::filesystem::path& program,
                               const std::filesystem::path& plugin) {
    const Finished run = HEXLOOM_TRY(
        run_to_end({program.string(), "--list-devices"}, {{"GGML_BACKEND_PATH", plugin.string()},
                                                          {"HEXLOOM_REQUIRE", "1"},
                                                          {"HEXLOOM_NOTIFY", ""}}));
    const std::regex listed(R"(\s*((HTP|LOOM)[0-9:]*[0-9]): )");
    std::string devices;
    std::vector<std::string> remarks;
    std::istringstream lines(run.output);
    for (std::string line; std::getline(lines, line);) {
        constexpr std::string_view loaded = "hexloom: loaded by ";
        const std::string start = line.substr(0, 32);
        if (std::smatch match;
            std::regex_search(start, match, listed, std::regex_constants::match_continuous)) {
            devices += (devices.empty() ? "" : ", ") + match.str(1);
        } else if (line.starts_with(loaded)) {
            say("  {} has {}", program.string(), line.substr(loaded.size()));
        } else {
            remarks.push_back(line);
        }
    }
    if (run.succeeded && !devices.empty()) {
        return devices;
    }
    for (size_t i = remarks.size() - std::min<size_t>(remarks.size(), 12); i < remarks.size();
         ++i) {
        say("  | {}", remarks[i]);
    }
    if (run.output.find("hexloom: ") != std::string::npos) {
        return error("the plug-in gives {} no device", program.filename().string());
    }
    return error(
        "{} does not load the plug-in; that needs a whole file, built for this system, and "
        "a program that has ggml as a shared library",
        program.filename().string());
}

/// The verdict, or why that is a failure.
Result<std::string> examine_all(const std::string& program_name) {
    const Options options = HEXLOOM_TRY(read_options());
    const bool chosen = !options.targets.empty();
    const std::vector<std::string> targets = targets_to_try(options);
    if (!chosen && targets.size() == 1) {
        say("NPU: none");
    }
    std::vector<std::string> working;
    std::ranges::copy_if(targets, std::back_inserter(working),
                         [&](const std::string& target) { return examine(target, options); });
    if (working.empty() || (chosen && working != targets)) {
        return error("Hexloom cannot run as it is set up; the lines above say why.");
    }

    const std::filesystem::path plugin = HEXLOOM_TRY(plugin_to_try());
    say("\nPlug-in {}:", plugin.string());
    Result<std::filesystem::path> program = program_to_try(program_name);
    if (!program && program_name.empty()) {
        say("  not loaded: {}", program.error().message);
        return text("NOT KNOWN: the target {} works, but no program was there to load the plug-in.",
                    working[0]);
    }
    const std::filesystem::path file = HEXLOOM_TRY(std::move(program).reworded("{}."));
    const std::string devices = HEXLOOM_TRY(devices_of(file, plugin).reworded("{}."));
    say("  it gets {}", devices);
    if (working[0] == "hexagon" && devices.find("HTP") == std::string::npos) {
        return error("the NPU works here, but not in that program. Run it with -v for the reason.");
    }
    return text("{}. Hexloom will use {}.",
                working == targets ? "OK" : "NO NPU, for the reason under its target above",
                chosen ? "what HEXLOOM_TARGET asks for" : "the target " + working[0]);
}

} // namespace

ExitCode doctor(const std::string& program) {
    log_sink = [](LogLevel /*level*/, const char* line) {
        // We choose each target in turn, whatever the user has asked for.
        say("  {}", std::regex_replace(
                        line, std::regex("^hexloom: (target .*, as HEXLOOM_TARGET asks: )?"), ""));
    };
    show_system();
    const Result<std::string> verdict = examine_all(program);
    say("\nVerdict: {}", verdict ? *verdict : "FAILED: " + verdict.error().message);
    return verdict ? 0 : 1;
}

} // namespace hexloom::tools
