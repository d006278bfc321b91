#include "loader/start.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <mutex>
#include <system_error>

extern "C" void ggml_log_internal(int level, const char* format, ...);

namespace hexloom::loader {
namespace {

using Version = std::array<unsigned, 3>;

constexpr Version oldest_version = {0, 9, 5};

/// A part that is no number is zero, and so are those after it.
Version parse_version(std::string_view words) {
    Version version{};
    const char* at = words.data();
    const char* const end = at + words.size();
    for (unsigned& part : version) {
        at = std::from_chars(at, end, part).ptr;
        at += at != end && *at == '.' ? 1 : 0;
    }
    return version;
}

/// A device's threads may log while it starts.
struct StartLog {
    std::mutex mutex;
    std::optional<LogLevel> shown;
    std::string errors;
};

StartLog& start_log() {
    static auto* const kept = new StartLog;
    return *kept;
}

void log_through_ggml(LogLevel level, const char* line) {
    // ggml's levels are ours, after one for none.
    ggml_log_internal(static_cast<int>(level) + 1, "%s\n", line);
}

void log_at_start(LogLevel level, const char* line) {
    StartLog& kept = start_log();
    const std::scoped_lock lock(kept.mutex);
    if (level == LogLevel::Error) {
        kept.errors += kept.errors.empty() ? "" : "; ";
        kept.errors += std::string_view(line).substr(sizeof "hexloom:");
    }
    if (kept.shown && level >= *kept.shown) {
        static_cast<void>(std::fprintf(stderr, "%s\n", line));
    } else {
        log_through_ggml(level, line);
    }
}

Opened open_guarded(const Adapter& adapter) {
    try {
        return adapter.open();
    } catch (const std::bad_alloc&) {
        log(LogLevel::Error, "out of memory");
    } catch (const std::system_error& problem) {
        log(LogLevel::Error, "{}",
            problem.code() == std::errc::resource_unavailable_try_again
                ? "cannot start a thread: the limit on processes (ulimit -u, or the cgroup's "
                  "pids.max) is reached"
                : problem.what());
    } catch (const std::exception& problem) {
        log(LogLevel::Error, "{}", problem.what());
    }
    return {};
}

} // namespace

Result<const Adapter*> choose_adapter(std::string_view version, bool is_ollama) {
    const Version running = parse_version(version);
    if (running < oldest_version && !is_ollama && version != "unknown") {
        return error("the program has ggml '{}', and Hexloom needs 0.9.5 or later; update the "
                     "program",
                     version);
    }
    std::string reason = "which is newer than any that this copy of Hexloom knows";
    const auto is_recent = [&](const Adapter* adapter) {
        return parse_version(adapter->ggml_version)[0] >= running[0];
    };
    if (std::ranges::any_of(this_module.adapters, is_recent)) {
        // The reason comes from the newest adapter that is not newer than the program's ggml.
        const Adapter* nearest = nullptr;
        for (const Adapter* adapter : this_module.adapters) {
            const Result<> fits = adapter->check_layout();
            if (fits) {
                return adapter;
            }
            const Version own = parse_version(adapter->ggml_version);
            if (nearest == nullptr ||
                (own <= running && own > parse_version(nearest->ggml_version))) {
                nearest = adapter;
                reason = text("whose {} differs from that of {}", fits.error().message,
                              adapter->ggml_version);
            }
        }
    }
    return error("the program has {}{}, {}; build an adapter from that ggml's source with: hexloom "
                 "adapt PATH/TO/ggml",
                 is_ollama ? "Ollama's ggml" : "ggml ", is_ollama ? "" : version, reason);
}

Outcome start(const Adapter& adapter, std::optional<LogLevel> shown) {
    StartLog& kept = start_log();
    kept.shown = shown;
    kept.errors.clear();
    log_sink = log_at_start;
    const Opened opened = open_guarded(adapter);
    LogSink ours = log_at_start; // unless the adapter has set its own
    log_sink.compare_exchange_strong(ours, log_through_ggml);
    const std::scoped_lock lock(kept.mutex);
    const bool has_devices = !opened.devices.empty();
    return {opened.registry, has_devices, has_devices ? opened.devices : kept.errors};
}

} // namespace hexloom::loader
