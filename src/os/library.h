#pragma once

// Shared libraries.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "diagnostics/result.h"

namespace hexloom::os {

/// A library that stays loaded until the program ends. Only `open` loads one; the others find what
/// the program has loaded already.
class LoadedLibrary {
public:
    /// A name without a slash is looked for where the system's loader looks. Its symbols are bound
    /// at once, and are not offered to other libraries. The error is the loader's own text.
    static Result<LoadedLibrary> open(const std::string& name);
    /// The program, the libraries that it was linked with, and those opened globally since.
    static LoadedLibrary global_scope();
    /// None for an address in the program itself, or in no file.
    static std::optional<LoadedLibrary> that_holds(const void* address);
    /// In the order of loading, without the program.
    static std::vector<LoadedLibrary> all_that_have(const char* symbol);

    /// Null if neither the library nor one that it needs has the symbol.
    template <class Function> [[nodiscard]] Function* find(const char* name) const {
        return reinterpret_cast<Function*>(address_of(name));
    }

private:
    explicit LoadedLibrary(void* handle) : handle_(handle) {}

    [[nodiscard]] void* address_of(const char* name) const;

    void* handle_;
};

/// The file of the program or library that holds an address, with links resolved. Empty if there is
/// none.
std::filesystem::path file_that_holds(const void* address);

} // namespace hexloom::os
