#pragma once

// The program and its DLLs, as they lie in memory.

#include <vector>

#include "os/windows/win32.h"

namespace hexloom::os::win32 {

/// In the order of loading, the program first.
std::vector<HMODULE> loaded_modules();

template <class T> T* in_module(HMODULE module, size_t offset) {
    return reinterpret_cast<T*>(reinterpret_cast<uint8_t*>(module) + offset);
}

/// An entry for each DLL that a module was linked with.
std::span<const IMAGE_IMPORT_DESCRIPTOR> imports_of(HMODULE module);

/// Has each loaded module that imports a function call another. Gives the real one, or null if no
/// module imports it.
void* redirect_imports(std::string_view name, void* replacement);

} // namespace hexloom::os::win32
