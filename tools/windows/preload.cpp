#include <utility>

#include "preload/windows/next_backend.h"
#include "programs.h"

namespace hexloom::tools {

void preload(const std::filesystem::path& module, Settings& settings) {
    settings[next_backend_variable] = std::exchange(settings["GGML_BACKEND_PATH"], module.string());
}

} // namespace hexloom::tools
