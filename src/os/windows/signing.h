#pragma once

// Windows lets the NPU load a library only if a signed catalogue beside it lists the file.

#include <filesystem>

#include "os/windows/win32.h"

namespace hexloom::os::win32 {

inline constexpr const char* catalogue_name = "hexloom.cat";

/// How far the user has got with the steps in docs/windows.md.
struct Signing {
    bool has_catalogue = false;
    bool is_signed = false;
    bool is_trusted = false;
    bool allows_test_signatures = false;
};

Signing signing_in(const std::filesystem::path& folder);

/// The first step that is missing, as the end of a sentence.
std::string next_step(const Signing& signing);

} // namespace hexloom::os::win32
