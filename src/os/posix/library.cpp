#include "os/library.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>

namespace hexloom::os {
namespace {

/// For the program itself, dladdr gives the name by which it was started.
constexpr char program_file[] = "/proc/self/exe";

/// The name of the library that holds an address, or `program_file`, or null.
const char* holder_of(const void* address) {
    Dl_info holder{};
    Dl_info program{};
    if (dladdr(address, &holder) == 0) {
        return nullptr;
    }
    dladdr(reinterpret_cast<void*>(getauxval(AT_ENTRY)), &program);
    return holder.dli_fbase == program.dli_fbase ? program_file : holder.dli_fname;
}

} // namespace

Result<LoadedLibrary> LoadedLibrary::open(const std::string& name) {
    void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
        return Error{dlerror()};
    }
    return LoadedLibrary(handle);
}

LoadedLibrary LoadedLibrary::global_scope() { return LoadedLibrary(dlopen(nullptr, RTLD_LAZY)); }

std::optional<LoadedLibrary> LoadedLibrary::that_holds(const void* address) {
    const char* name = holder_of(address);
    void* handle =
        name != nullptr && name != program_file ? dlopen(name, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    return handle != nullptr ? std::optional(LoadedLibrary(handle)) : std::nullopt;
}

std::vector<LoadedLibrary> LoadedLibrary::all_that_have(const char* symbol) {
    // The callback runs under the system loader's lock, so it only takes the names.
    std::vector<std::string> names;
    const auto note = [](dl_phdr_info* info, size_t, void* list) noexcept {
        try {
            static_cast<std::vector<std::string>*>(list)->emplace_back(
                info->dlpi_name != nullptr ? info->dlpi_name : "");
            return 0;
        } catch (const std::bad_alloc&) {
            return 1;
        }
    };
    dl_iterate_phdr(note, &names);
    std::vector<LoadedLibrary> found;
    for (const std::string& name : names) {
        void* handle = name.empty() ? nullptr : dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
        if (handle != nullptr && dlsym(handle, symbol) != nullptr) {
            found.push_back(LoadedLibrary(handle));
        } else if (handle != nullptr) {
            dlclose(handle);
        }
    }
    return found;
}

void* LoadedLibrary::address_of(const char* name) const { return dlsym(handle_, name); }

std::filesystem::path file_that_holds(const void* address) {
    const char* name = holder_of(address);
    std::error_code ignored;
    return name != nullptr ? std::filesystem::canonical(name, ignored) : std::filesystem::path();
}

} // namespace hexloom::os
