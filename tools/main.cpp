#include <iostream>

#include <CLI/CLI.hpp>

#include "commands.h"
#include "os/process.h"

namespace hexloom::tools {
namespace {

ExitCode run(int argc, char** argv) {
    CLI::App app("Hexloom, a ggml backend for Hexagon NPUs and host vector units", "hexloom");
    app.set_version_flag("--version",
                         "hexloom " HEXLOOM_VERSION ", built for ggml " HEXLOOM_GGML_VERSION);
    ExitCode result = error("name a command; hexloom --help lists them");
    // What follows "--" is another program's. CLI11 would take "[a,b]" apart.
    char** const end = argv + argc;
    char** const dashes = std::find(argv, end, std::string_view("--"));
    const std::vector<std::string> passed_on(dashes == end ? end : dashes + 1, end);

    std::string program;
    CLI::App* command =
        app.add_subcommand("doctor", "Test each target and the plug-in, and give a verdict");
    command->add_option("--program", program, "The llama.cpp program that is to load the plug-in");
    command->callback([&] { result = doctor(program); });

    BenchRequest timed{.more = passed_on};
    command = app.add_subcommand("bench", "Time each target against stock, and recommend one");
    command->add_option("model", timed.model,
                        "A GGUF file; without one, only the devices are measured");
    command->add_option("-p,--prompt", timed.prompt, "Tokens in the prompt")
        ->check(CLI::Range(1, 65536));
    command->add_option("-n,--generate", timed.generate, "Tokens to generate")
        ->check(CLI::Range(1, 65536));
    command->add_option("-r,--rounds", timed.rounds, "Turns that each gets")
        ->check(CLI::Range(1, 100));
    command->add_flag("--json", timed.json,
                      "Print JSON with no personal data, to attach to a report");
    command->add_option("--llama-bench", timed.llama_bench, "The program that runs the model")
        ->capture_default_str();
    command->footer("Sizes that are not given suit the slowest target. Options after -- go to "
                    "llama-bench, as in: -- -t 4");
    command->callback([&] { result = bench(timed); });

    command = app.add_subcommand("exec", "Run the ggml program after -- with the plug-in");
    command->prefix_command()->footer("Example: hexloom exec -- llama-server -m model.gguf");
    command->callback([&, command] {
        result = passed_on.empty() || command->remaining_size() > 0
                     ? error("the program comes after --, as in: hexloom exec -- llama-cli")
                     : exec(passed_on);
    });

    std::string source;
    command = app.add_subcommand("adapt", "Build an adapter for a ggml that is too new");
    command
        ->add_option("source", source, "The source folder of that ggml, llama.cpp or whisper.cpp")
        ->required();
    command->footer("It needs a C++20 compiler: $CXX, or c++. $CXXFLAGS are passed on.");
    command->callback([&] { result = adapt(source); });

    ExplainRequest planned{.more = passed_on};
    command = app.add_subcommand("explain", "Show the plan for a model, with no phone");
    command->add_option("model", planned.model, "A GGUF file")->required();
    command
        ->add_option("--machine,--chip", planned.machine,
                     "host, a chip such as '8 Gen 3', or v68 to v81")
        ->transform([](const std::string& name) { return CLI::detail::to_lower(name); })
        ->capture_default_str();
    command->add_option("--vtcm", planned.vtcm, "The scratch of all workers together, such as 4M");
    command->add_option("--tokens", planned.tokens, "The tokens in the batch")
        ->check(CLI::Range(1, 65536))
        ->capture_default_str();
    command->add_flag("--json", planned.json, "Print JSON");
    command->add_option("--llama-bench", planned.llama_bench, "The program that builds the graph")
        ->capture_default_str();
    command->footer("Options after -- go to llama-bench, as in: -- -fa off -ctk q8_0 -d 4096");
    command->callback([&] { result = explain(planned); });

    bool json = false;
    command = app.add_subcommand("kernels", "List the kernels, and the unit that each needs");
    command->add_flag("--json", json, "Print JSON, with the ops of each kernel's self-test");
    command->callback([&] { result = list_kernels(json); });

    std::string trace = "-";
    bool html = false;
    command = app.add_subcommand("report", "Show the time by op in a trace");
    command->add_option("trace", trace, "A file that HEXLOOM_TRACE wrote, or - for standard input")
        ->capture_default_str();
    command->add_flag("--html", html, "Print a page with a timeline and a map of the scratchpad");
    command->callback([&] { result = report(trace, html); });

    std::string action = "list";
    std::string folder;
    command = app.add_subcommand("cache", "List the models in the weight cache, or clear it");
    command->add_option("action", action, "list or clear")
        ->check(CLI::IsMember({"list", "clear"}))
        ->capture_default_str();
    command->add_option("--folder", folder, "The cache, if not that of HEXLOOM_WEIGHT_CACHE");
    command->callback([&] { result = cache(folder, action == "clear"); });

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
    hexloom::os::print_utf8();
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
