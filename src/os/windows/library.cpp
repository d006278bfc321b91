#include "os/library.h"

#include <algorithm>

#include "os/path.h"
#include "os/windows/modules.h"

namespace hexloom::os {
namespace {

/// Null for an address in no module.
HMODULE module_at(const void* address, DWORD reference) {
    HMODULE module = nullptr;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | reference,
                       static_cast<const wchar_t*>(address), &module);
    return module;
}

} // namespace

Result<LoadedLibrary> LoadedLibrary::open(const std::string& name) {
    const bool is_path = name.find_first_of(folder_separators) != std::string::npos;
    const std::wstring file = is_path ? win32::system_path(name) : win32::wide(name);
    DWORD mode = 0;
    SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode); // or a damaged file opens a dialogue
    // Neither it nor what it needs is looked for in the current folder.
    const HMODULE module = LoadLibraryExW(file.c_str(), nullptr,
                                          LOAD_LIBRARY_SEARCH_DEFAULT_DIRS |
                                              (is_path ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0));
    const DWORD code = GetLastError();
    SetThreadErrorMode(mode, nullptr);
    if (module == nullptr) {
        return error("{}: {}", name, win32::failure(code).message);
    }
    return LoadedLibrary(module);
}

LoadedLibrary LoadedLibrary::global_scope() { return LoadedLibrary(GetModuleHandleW(nullptr)); }

std::optional<LoadedLibrary> LoadedLibrary::that_holds(const void* address) {
    const HMODULE module = module_at(address, GET_MODULE_HANDLE_EX_FLAG_PIN);
    return module != nullptr && module != GetModuleHandleW(nullptr)
               ? std::optional(LoadedLibrary(module))
               : std::nullopt;
}

std::vector<LoadedLibrary> LoadedLibrary::all_that_have(const char* symbol) {
    std::vector<LoadedLibrary> found;
    for (const HMODULE listed : win32::loaded_modules()) {
        const HMODULE module = module_at(listed, 0); // unless it has gone since
        if (module == nullptr || module == GetModuleHandleW(nullptr)) {
            continue;
        }
        if (const LoadedLibrary library(module); library.address_of(symbol) != nullptr) {
            found.push_back(library);
        } else {
            FreeLibrary(module);
        }
    }
    return found;
}

void* LoadedLibrary::address_of(const char* name) const {
    // GetProcAddress looks at one module. This goes through all that it needs, the nearest first.
    std::vector<HMODULE> modules{static_cast<HMODULE>(handle_)};
    for (size_t i = 0; i < modules.size(); ++i) {
        const HMODULE module = modules[i];
        if (const FARPROC found = GetProcAddress(module, name)) {
            return reinterpret_cast<void*>(found);
        }
        for (const IMAGE_IMPORT_DESCRIPTOR& entry : win32::imports_of(module)) {
            const std::string_view file = win32::in_module<char>(module, entry.Name);
            const HMODULE needed = file.starts_with("api-ms-") // there are many, all the system's
                                       ? nullptr
                                       : GetModuleHandleW(win32::wide(file).c_str());
            if (needed != nullptr && std::ranges::count(modules, needed) == 0) {
                modules.push_back(needed);
            }
        }
    }
    return nullptr;
}

std::filesystem::path file_that_holds(const void* address) {
    const HMODULE module = module_at(address, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT);
    if (module == nullptr) {
        return {};
    }
    const std::filesystem::path file = win32::string_from(
        [&](wchar_t* to, DWORD size) { return GetModuleFileNameW(module, to, size); });
    std::error_code failure;
    const std::filesystem::path resolved = std::filesystem::canonical(file, failure);
    return failure ? file : resolved; // some drivers of disks cannot tell
}

} // namespace hexloom::os
