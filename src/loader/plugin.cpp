// The entry points of a module that ggml loads.

#include <cstdlib>
#include <mutex>
#include <set>

#include "host/options/options.h"
#include "loader/added_adapters.h"
#include "loader/find_ggml.h"
#include "loader/start.h"
#include "os/environment.h"
#include "os/library.h"
#include "os/mailbox.h"
#include "os/path.h"

namespace hexloom::loader {
namespace {

struct PluginState {
    std::mutex mutex;
    const void* ggml = nullptr; ///< that the stubs serve, for good
    Outcome outcome;
};

/// `hexloom exec` and `hexloom.load` name a mailbox, and get "+" and the devices, or "-" and why
/// there is none.
const char* listener() { return os::environment("HEXLOOM_NOTIFY"); }

/// ggml carries on without a plug-in that offers nothing. HEXLOOM_REQUIRE asks for the opposite.
void* conclude(const Outcome& outcome, bool required) {
    if (listener() != nullptr) {
        os::Mailbox::send(listener(), (outcome.has_devices ? "+" : "-") + outcome.summary);
    }
    if (required && !outcome.has_devices) {
        std::_Exit(EXIT_FAILURE);
    }
    return outcome.registry;
}

void say(const std::string& line) {
    static_cast<void>(std::fprintf(stderr, "hexloom: %s\n", line.c_str()));
}

/// The caller's ggml. Binds the stubs to it, unless they serve one already.
Result<os::LoadedLibrary> attach(const void* caller, const void* served) {
    const os::LoadedLibrary ggml = HEXLOOM_TRY(find_ggml(caller));
    if (served == identity_of(ggml)) {
        return ggml;
    }
    if (served != nullptr) {
        return error("the plug-in serves another ggml of this process already; give each ggml a "
                     "copy of the file");
    }
    HEXLOOM_TRY(bind_imports(ggml));
    return ggml;
}

/// The registry from the first added library that is named after this module and fits, or null.
void* try_added_adapters(const void* caller) {
    std::error_code absent;
    std::set<std::filesystem::path> files;
    for (const auto& entry : std::filesystem::directory_iterator(added_adapters_folder(), absent)) {
        if (os::utf8_of(entry.path().filename()).starts_with(text("lib{}-", this_module.name)) &&
            entry.path().extension() == ".so") {
            files.insert(entry.path());
        }
    }
    for (const std::filesystem::path& file : files) {
        const Result<os::LoadedLibrary> library = os::LoadedLibrary::open(os::utf8_of(file));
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

Outcome start_and_show(const Adapter& adapter, bool required, const os::LoadedLibrary& library) {
    if (!required) {
        return start(adapter, std::nullopt);
    }
    const std::string ggml =
        is_ollamas(library) ? "Ollama's ggml" : text("ggml {}", version_of(library));
    if (listener() == nullptr) {
        say("loaded by " + ggml);
        return start(adapter, LogLevel::Debug);
    }
    Outcome outcome = start(adapter, LogLevel::Warning);
    if (outcome.has_devices) {
        say(text("the program gets {}; loaded by {}", outcome.summary, ggml));
    }
    return outcome;
}

void* load(const void* caller, bool is_added) {
    // Never destroyed: a host program may free its buffers from its own static destructors.
    static PluginState& state = *new PluginState;
    // ggml unloads a plug-in with its registry, while our threads may still run. This keeps it.
    static_cast<void>(os::LoadedLibrary::that_holds(&this_module));
    const std::scoped_lock lock(state.mutex);
    const bool required = is_device_required(os::environment);
    const Result<os::LoadedLibrary> ggml = attach(caller, state.ggml);
    if (ggml && state.outcome.has_devices) {
        // Ollama loads a plug-in once for each of its folders, and would list its devices as often.
        return is_ollamas(*ggml) ? nullptr : conclude(state.outcome, required);
    }
    const Result<const Adapter*> adapter =
        ggml ? choose_adapter(version_of(*ggml), is_ollamas(*ggml)) : ggml.error();
    if (adapter) {
        state.ggml = identity_of(*ggml);
        state.outcome = start_and_show(**adapter, required, *ggml);
        return conclude(state.outcome, required);
    }
    if (is_added) {
        return nullptr;
    }
    if (void* registry = ggml ? try_added_adapters(caller) : nullptr) {
        return registry;
    }
    // Not through ggml's log, which we may not be able to reach, and which many programs silence.
    say(adapter.error().message);
    return conclude({.summary = adapter.error().message}, required);
}

void* load_guarded(const void* caller, bool is_added) noexcept {
    try {
        return load(caller, is_added);
    } catch (const std::exception& problem) {
        static_cast<void>(std::fprintf(stderr, "hexloom: cannot start: %s\n", problem.what()));
        return nullptr;
    }
}

} // namespace
} // namespace hexloom::loader

extern "C" __attribute__((visibility("default"))) void* ggml_backend_init() {
    return hexloom::loader::load_guarded(__builtin_return_address(0), false);
}

/// Only `hexloom adapt` exports it.
extern "C" __attribute__((visibility("default"))) void* hexloom_hand_over(const void* caller) {
    return hexloom::loader::load_guarded(caller, true);
}
