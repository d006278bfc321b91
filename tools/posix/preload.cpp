#include "programs.h"

namespace hexloom::tools {

void preload(const std::filesystem::path& module, Settings& settings) {
    const std::string others = inherited("LD_PRELOAD");
    settings["LD_PRELOAD"] = os::plain_path(module, ": ") + (others.empty() ? "" : ":" + others);
}

} // namespace hexloom::tools
