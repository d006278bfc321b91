#pragma once

// What the registry says of the first core.

#include "os/windows/win32.h"

namespace hexloom::os::win32 {

/// Leaves `to` as it is if there is no such value. `kind` is one of RRF_RT_*.
inline void read_processor_value(const wchar_t* name, DWORD kind, void* to, DWORD bytes) {
    RegGetValueW(HKEY_LOCAL_MACHINE, LR"(HARDWARE\DESCRIPTION\System\CentralProcessor\0)", name,
                 kind, nullptr, to, &bytes);
}

/// The part number in a processor's name, such as "X1E80100"; or all of the name, for a Snapdragon
/// that has none there. Empty for any other processor.
std::string snapdragon_in(const std::string& processor_name);

} // namespace hexloom::os::win32
