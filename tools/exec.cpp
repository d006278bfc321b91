#include "commands.h"
#include "programs.h"

namespace hexloom::tools {

ExitCode exec(std::vector<std::string> command) {
    const Result<std::filesystem::path> plugin = find_module("libggml-hexloom.so");
    const Result<std::filesystem::path> program = find_program(command[0]);
    if (!plugin || !program) {
        return plugin ? program.error() : plugin.error();
    }
    command[0] = *program;
    return become(std::move(command), {{"GGML_BACKEND_PATH", *plugin}, {"HEXLOOM_REQUIRE", "1"}});
}

} // namespace hexloom::tools
