#include <iostream>

#include <CLI/CLI.hpp>

#include "commands.h"

namespace hexloom::tools {
namespace {

/// What follows "--" is another program's. CLI11 would take "[a,b]" apart.
using PassedOn = std::vector<std::string>;

void add_exec(CLI::App& app, ExitCode& result, const PassedOn& command) {
    CLI::App* self = app.add_subcommand("exec", "Run the ggml program after -- with the plug-in");
    self->prefix_command()->footer("Example: hexloom exec -- llama-server -m model.gguf");
    self->callback([&result, &command, self] {
        result = command.empty() || self->remaining_size() > 0
                     ? error("the program comes after --, as in: hexloom exec -- llama-cli")
                     : exec(command);
    });
}

ExitCode run(int argc, char** argv) {
    CLI::App app("Hexloom, a ggml backend for Hexagon NPUs and host vector units", "hexloom");
    app.set_version_flag("--version",
                         "hexloom " HEXLOOM_VERSION ", built for ggml " HEXLOOM_GGML_VERSION);
    ExitCode result = error("name a command; hexloom --help lists them");
    char** const end = argv + argc;
    char** const dashes = std::find(argv, end, std::string_view("--"));
    const PassedOn passed_on(dashes == end ? end : dashes + 1, end);
    add_exec(app, result, passed_on);
    app.require_subcommand(0, 1);
    try {
        app.parse(static_cast<int>(dashes - argv), argv);
    } catch (const CLI::ParseError& problem) {
        return app.exit(problem) == 0 ? 0 : 2;
    }
    return result;
}

} // namespace
} // namespace hexloom::tools

int main(int argc, char** argv) {
    std::string problem;
    try {
        const hexloom::tools::ExitCode result = hexloom::tools::run(argc, argv);
        if (result && std::cout.flush()) {
            return *result;
        }
        problem = result ? "cannot write to standard output" : result.error().message;
    } catch (const std::exception& thrown) {
        problem = thrown.what();
    }
    std::cerr << "hexloom: " << problem << '\n';
    return 1;
}
