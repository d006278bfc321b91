#include "loader/added_adapters.h"

#include <cstdlib>
#include <set>

#include "diagnostics/log.h"
#include "os/library.h"

namespace hexloom::loader {

std::filesystem::path added_adapters_folder() {
    for (const auto& [variable, below] :
         {std::pair("XDG_DATA_HOME", "hexloom"), std::pair("HOME", ".local/share/hexloom")}) {
        if (const char* base = std::getenv(variable); base != nullptr && base[0] == '/') {
            return std::filesystem::path(base) / below / HEXLOOM_VERSION;
        }
    }
    return {};
}

void* try_added_adapters(const std::string& module, const void* caller) {
    std::error_code absent;
    std::set<std::filesystem::path> files;
    for (const auto& entry : std::filesystem::directory_iterator(added_adapters_folder(), absent)) {
        if (entry.path().filename().string().starts_with("lib" + module + "-") &&
            entry.path().extension() == ".so") {
            files.insert(entry.path());
        }
    }
    for (const std::filesystem::path& file : files) {
        const Result<os::LoadedLibrary> library = os::LoadedLibrary::open(file);
        if (!library) {
            log(LogLevel::Warning, "{}", library.error().message);
        } else if (auto* hand_over = library->find<HandOver>(hand_over_name)) {
            if (void* registry = hand_over(caller)) {
                return registry;
            }
        }
    }
    return nullptr;
}

} // namespace hexloom::loader
