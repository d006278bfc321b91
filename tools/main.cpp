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

void add_adapt(CLI::App& app, ExitCode& result) {
    CLI::App* self = app.add_subcommand("adapt", "Build an adapter for a ggml that is too new");
    const CLI::Option* source =
        self->add_option("source", "The source folder of that ggml, llama.cpp or whisper.cpp")
            ->required();
    self->footer("It needs a C++20 compiler: $CXX, or c++. $CXXFLAGS are passed on.");
    self->callback([&result, source] { result = adapt(source->as<std::string>()); });
}

void add_explain(CLI::App& app, ExitCode& result, const PassedOn& more) {
    auto request = std::make_shared<ExplainRequest>(ExplainRequest{.more = more});
    CLI::App* self = app.add_subcommand("explain", "Show the plan for a model, with no phone");
    self->add_option("model", request->model, "A GGUF file")->required();
    self->add_option("--machine,--chip", request->machine,
                     "host, a chip such as '8 Gen 3', or v68 to v81")
        ->transform([](const std::string& name) { return CLI::detail::to_lower(name); })
        ->capture_default_str();
    self->add_option("--vtcm", request->vtcm, "The scratch of all workers together, such as 4M");
    self->add_option("--tokens", request->tokens, "The tokens in the batch")
        ->check(CLI::Range(1, 65536))
        ->capture_default_str();
    self->add_flag("--json", request->json, "Print JSON");
    self->add_option("--llama-bench", request->llama_bench, "The program that builds the graph")
        ->capture_default_str();
    self->footer("Options after -- go to llama-bench, as in: -- -fa off -ctk q8_0 -d 4096");
    self->callback([&result, request] { result = explain(*request); });
}

void add_bench(CLI::App& app, ExitCode& result, const PassedOn& more) {
    auto request = std::make_shared<BenchRequest>(BenchRequest{.more = more});
    CLI::App* self =
        app.add_subcommand("bench", "Time each target against stock, and recommend one");
    self->add_option("model", request->model,
                     "A GGUF file; without one, only the devices are measured");
    self->add_option("-p,--prompt", request->prompt, "Tokens in the prompt")
        ->check(CLI::Range(1, 65536));
    self->add_option("-n,--generate", request->generate, "Tokens to generate")
        ->check(CLI::Range(1, 65536));
    self->add_option("-r,--rounds", request->rounds, "Turns that each gets")
        ->check(CLI::Range(1, 100));
    self->add_flag("--json", request->json,
                   "Print JSON with no personal data, to attach to a report");
    self->add_option("--llama-bench", request->llama_bench, "The program that runs the model")
        ->capture_default_str();
    self->footer("Sizes that are not given suit the slowest target. Options after -- go to "
                 "llama-bench, as in: -- -t 4");
    self->callback([&result, request] { result = bench(*request); });
}

void add_doctor(CLI::App& app, ExitCode& result) {
    auto program = std::make_shared<std::string>();
    CLI::App* self =
        app.add_subcommand("doctor", "Test each target and the plug-in, and give a verdict");
    self->add_option("--program", *program, "The llama.cpp program that is to load the plug-in");
    self->callback([&result, program] { result = doctor(*program); });
}

void add_report(CLI::App& app, ExitCode& result) {
    CLI::App* self = app.add_subcommand("report", "Show the time by op in a trace");
    const CLI::Option* trace =
        self->add_option("trace", "A file that HEXLOOM_TRACE wrote, or - for standard input")
            ->default_val("-");
    const CLI::Option* html = self->add_flag("--html")->description(
        "Print a page with a timeline and a map of the scratchpad");
    self->callback(
        [&result, trace, html] { result = report(trace->as<std::string>(), html->count() > 0); });
}

void add_cache(CLI::App& app, ExitCode& result) {
    auto folder = std::make_shared<std::string>();
    CLI::App* self =
        app.add_subcommand("cache", "List the models in the weight cache, or clear it");
    const CLI::Option* action = self->add_option("action", "list or clear")
                                    ->check(CLI::IsMember({"list", "clear"}))
                                    ->default_val("list");
    self->add_option("--folder", *folder, "The cache, if not that of HEXLOOM_WEIGHT_CACHE");
    self->callback([&result, folder, action] {
        result = cache(*folder, action->as<std::string>() == "clear");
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
    add_doctor(app, result);
    add_bench(app, result, passed_on);
    add_exec(app, result, passed_on);
    add_adapt(app, result);
    add_explain(app, result, passed_on);
    add_report(app, result);
    add_cache(app, result);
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
