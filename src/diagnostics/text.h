#pragma once

// fmt's formatting, compiled once in text.cpp. So the plug-in needs no libfmt at run time, and
// other files pay only for fmt's small header.

#include <string>
#include <utility>

#include <fmt/core.h>

namespace hexloom {

std::string format_text(fmt::string_view format, fmt::format_args arguments);

template <class... Args>
std::string text(fmt::format_string<const Args&...> format, const Args&... arguments) {
    return format_text(format, fmt::make_format_args(arguments...));
}

/// describe(item) for each item, with a separator between them.
std::string joined(const auto& items, const char* separator, const auto& describe) {
    std::string list;
    const char* before = "";
    for (const auto& item : items) {
        list.append(std::exchange(before, separator)).append(describe(item));
    }
    return list;
}

} // namespace hexloom
