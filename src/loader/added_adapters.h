#pragma once

// `hexloom adapt` builds a whole plug-in with one adapter, for a ggml that this one does not know.
// This plug-in then hands over to it.

#include <cstdlib>
#include <filesystem>

namespace hexloom::loader {

/// $XDG_DATA_HOME/hexloom/VERSION, by Hexloom's version. Empty if the user has no home.
inline std::filesystem::path added_adapters_folder() {
    for (const auto& [variable, below] :
         {std::pair("XDG_DATA_HOME", "hexloom"), std::pair("HOME", ".local/share/hexloom")}) {
        if (const char* base = std::getenv(variable);
            base != nullptr && std::filesystem::path(base).is_absolute()) {
            return std::filesystem::path(base) / below / HEXLOOM_VERSION;
        }
    }
    return {};
}

/// The function that such a library exports. It is ggml_backend_init for a given caller, but gives
/// null in silence if its adapter does not fit.
using HandOver = void*(const void* caller);
inline constexpr const char* hand_over_name = "hexloom_hand_over";

} // namespace hexloom::loader
