#include "os/windows/modules.h"

#include <psapi.h>

#include <utility>

namespace hexloom::os::win32 {

std::vector<HMODULE> loaded_modules() {
    std::vector<HMODULE> modules;
    DWORD bytes = 256 * sizeof(HMODULE);
    while (bytes > modules.size() * sizeof(HMODULE)) {
        modules.resize(bytes / sizeof(HMODULE));
        if (!K32EnumProcessModules(GetCurrentProcess(), modules.data(), bytes, &bytes)) {
            return {};
        }
    }
    modules.resize(bytes / sizeof(HMODULE));
    return modules;
}

std::span<const IMAGE_IMPORT_DESCRIPTOR> imports_of(HMODULE module) {
    const auto* headers =
        in_module<IMAGE_NT_HEADERS>(module, in_module<IMAGE_DOS_HEADER>(module, 0)->e_lfanew);
    // A process of .NET may have modules for 32 bits, whose headers differ.
    const DWORD table =
        headers->OptionalHeader.Magic == IMAGE_NT_OPTIONAL_HDR64_MAGIC
            ? headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress
            : 0;
    const auto* first = in_module<IMAGE_IMPORT_DESCRIPTOR>(module, table);
    size_t count = 0;
    while (table != 0 && first[count].Name != 0) {
        ++count;
    }
    return {first, count};
}

void* redirect_imports(std::string_view name, void* replacement) {
    void* real = nullptr;
    for (const HMODULE module : loaded_modules()) {
        for (const IMAGE_IMPORT_DESCRIPTOR& library : imports_of(module)) {
            // Two lists of the same length: the names, and the addresses that calls go through.
            const auto* entry = in_module<uint64_t>(module, library.OriginalFirstThunk);
            auto* address = in_module<void*>(module, library.FirstThunk);
            for (; library.OriginalFirstThunk != 0 && *entry != 0; ++entry, ++address) {
                DWORD protection = 0;
                if (!IMAGE_SNAP_BY_ORDINAL64(*entry) &&
                    name ==
                        in_module<char>(module, *entry + offsetof(IMAGE_IMPORT_BY_NAME, Name)) &&
                    *address != replacement &&
                    VirtualProtect(address, sizeof *address, PAGE_READWRITE, &protection)) {
                    real = std::exchange(*address, replacement);
                    VirtualProtect(address, sizeof *address, protection, &protection);
                }
            }
        }
    }
    return real;
}

} // namespace hexloom::os::win32
