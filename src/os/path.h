#pragma once

// Hexloom's strings are UTF-8. On Windows a std::filesystem::path takes and gives strings in the
// program's code page instead, so code that runs in another's program converts with these.

#include <filesystem>
#include <string>
#include <string_view>

namespace hexloom::os {

inline constexpr bool is_windows = std::filesystem::path::preferred_separator == '\\';

/// Each of these ends the name of a folder.
inline constexpr const char* folder_separators = is_windows ? "\\/" : "/";
/// Between the entries of a variable such as PATH.
inline constexpr char list_separator = is_windows ? ';' : ':';

inline std::filesystem::path path_from(std::string_view utf8) {
    return std::u8string(utf8.begin(), utf8.end());
}

inline std::string utf8_of(const std::filesystem::path& path) {
    const std::u8string letters = path.u8string();
    return {letters.begin(), letters.end()};
}

/// What a library is called here, given its name on Linux: "libx.so" is "x.dll" on Windows.
inline std::string library_file(std::string_view linux_name) {
    const size_t start = linux_name.rfind('/') + 1;
    std::string_view name = linux_name.substr(start);
    if (!is_windows || !name.starts_with("lib") || !name.ends_with(".so")) {
        return std::string(linux_name);
    }
    name = name.substr(3, name.size() - 6);
    return std::string(linux_name.substr(0, start)).append(name).append(".dll");
}

} // namespace hexloom::os
