#include "loader/find_ggml.h"

#include <algorithm>

#include "os/library.h"
#include "os/path.h"

namespace hexloom::loader {
namespace {

constexpr const char* base_symbol = "ggml_backend_buffer_init";

/// For a caller that shows no ggml. Either it has a hidden one, and then only Ollama's is known to
/// match a loaded library, which its own backends use. Or it is an interpreter's foreign call.
Result<os::LoadedLibrary> only_loaded_ggml(const void* caller) {
    const std::vector<os::LoadedLibrary> found = os::LoadedLibrary::all_that_have(base_symbol);
    const std::filesystem::path file = os::file_that_holds(caller);
    if (found.empty() ||
        !(is_ollamas(found[0]) || os::utf8_of(file.filename()).starts_with("libffi"))) {
        return error("{} shows no ggml to a plug-in; a program that links ggml statically must "
                     "link Hexloom too, and call hexloom_register",
                     os::utf8_of(file));
    }
    const auto is_another = [&](const os::LoadedLibrary& one) {
        return identity_of(one) != identity_of(found[0]);
    };
    if (std::ranges::any_of(found, is_another)) {
        return error("the program has several copies of ggml; load the plug-in with the "
                     "ggml_backend_load of the one that is to use it");
    }
    // Prefer one that reaches libggml's functions too.
    const auto whole = std::ranges::find_if(
        found, [](const os::LoadedLibrary& one) { return one.find<void>("ggml_backend_load"); });
    return whole != found.end() ? *whole : found[0];
}

} // namespace

std::string_view version_of(const os::LoadedLibrary& ggml) {
    const auto version = ggml.find<const char*()>("ggml_version");
    const char* stated = version != nullptr ? version() : nullptr;
    return stated != nullptr ? stated : "";
}

const void* identity_of(const os::LoadedLibrary& ggml) { return ggml.find<void>(base_symbol); }

bool is_ollamas(const os::LoadedLibrary& ggml) {
    return ggml.find<void>("ggml_backend_sched_get_attempted_buffer_size") != nullptr;
}

Result<os::LoadedLibrary> find_ggml(const void* caller) {
    const os::LoadedLibrary global = os::LoadedLibrary::global_scope();
    const std::optional<os::LoadedLibrary> own = os::LoadedLibrary::that_holds(caller);
    if (!own || identity_of(*own) == nullptr) {
        return identity_of(global) != nullptr ? global : only_loaded_ggml(caller);
    }
    // The system's loader may have bound the caller to either.
    if (identity_of(global) != nullptr && version_of(global) != version_of(*own)) {
        return error("the program has ggml {} in the global scope, and ggml {} loads the plug-in; "
                     "their calls may be mixed, so load only one",
                     version_of(global), version_of(*own));
    }
    return *own;
}

} // namespace hexloom::loader
