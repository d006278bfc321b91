// An adapter must be built with the very C++ library that the engine has, and Windows has none.

#include "commands.h"

namespace hexloom::tools {

ExitCode adapt(const std::filesystem::path& source) {
    return error("on Windows, build Hexloom for that ggml instead, with -DGGML_SOURCE_DIR naming "
                 "the ggml folder of '{}'; docs/windows.md has the commands",
                 source.string());
}

} // namespace hexloom::tools
