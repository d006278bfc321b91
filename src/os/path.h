#pragma once

// Hexloom's strings are UTF-8. On Windows a std::filesystem::path takes and gives strings in the
// program's code page instead, so code that runs in another's program converts with these.

#include <filesystem>
#include <string>
#include <string_view>

namespace hexloom::os {

/// Each of these ends the name of a folder.
extern const char* const folder_separators;
/// Between the entries of a variable such as PATH.
extern const char list_separator;

inline std::filesystem::path path_from(std::string_view utf8) {
    return std::u8string(utf8.begin(), utf8.end());
}

inline std::string utf8_of(const std::filesystem::path& path) {
    const std::u8string letters = path.u8string();
    return {letters.begin(), letters.end()};
}

/// What a library is called here, given its name on Linux: "libx.so" is "x.dll" on Windows.
std::string library_file(std::string_view linux_name);

} // namespace hexloom::os
