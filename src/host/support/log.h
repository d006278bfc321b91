#pragma once

#include <atomic>
#include <cstdint>
#include <cstdio>

#include "host/support/result.h"

namespace hexloom {

enum class LogLevel : std::uint8_t { Debug, Info, Warning, Error };

using LogSink = void (*)(LogLevel level, const char* line);

/// Takes whole lines without their line ends. The plug-in points it at ggml's logger.
inline std::atomic<LogSink> log_sink{
    [](LogLevel, const char* line) { static_cast<void>(std::fprintf(stderr, "%s\n", line)); }};

template <class... Parts> void log(LogLevel level, const Parts&... parts) {
    log_sink.load()(level, text("hexloom: ", parts...).c_str());
}

} // namespace hexloom
