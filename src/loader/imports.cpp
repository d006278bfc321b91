// A plug-in has no undefined symbol of ggml's and names no library of ggml's. The system's loader
// could bind neither to a ggml that was opened locally or renamed, and might load a second one.
// Instead each function is a stub here, which jumps through a pointer.

#include "loader/find_ggml.h"

#if defined(__x86_64__)
#define HEXLOOM_JUMP(pointer) "jmp *" pointer "(%rip)\n"
#elif defined(__aarch64__)
#define HEXLOOM_JUMP(pointer) "adrp x16, " pointer "\nldr x16, [x16, :lo12:" pointer "]\nbr x16\n"
#else
#error "Hexloom's plug-in is for x86-64 and arm64"
#endif

#ifdef __ELF__
#define HEXLOOM_STUB(name, code)                                                                   \
    ".pushsection .text\n.hidden " name "\n.type " name ", %function\n" code ".popsection"
#else
#define HEXLOOM_STUB(name, code) ".text\n" code
#endif

#define HEXLOOM_OPTIONAL_IMPORT(name, substitute) HEXLOOM_IMPORT(name)
#define HEXLOOM_IMPORT(name)                                                                       \
    extern "C" {                                                                                   \
    __attribute__((visibility("hidden"), used)) void* hexloom_import_##name;                       \
    }                                                                                              \
    asm(HEXLOOM_STUB(#name, ".balign 16\n.globl " #name "\n" #name                                 \
                            ":\n" HEXLOOM_JUMP("hexloom_import_" #name)));
#include "loader/imports.def"
#undef HEXLOOM_IMPORT
#undef HEXLOOM_OPTIONAL_IMPORT

namespace hexloom::loader {
namespace {

void* nothing() { return nullptr; }

void* loaded_cpu_backend() {
    const char* name = "ggml_backend_cpu_init";
    const std::vector<os::LoadedLibrary> found = os::LoadedLibrary::all_that_have(name);
    return found.empty() ? nullptr : found[0].find<void*()>(name)();
}

struct Import {
    const char* name;
    void** pointer;
    void* (*substitute)();
};

#define HEXLOOM_OPTIONAL_IMPORT(name, substitute) {#name, &hexloom_import_##name, substitute},
#define HEXLOOM_IMPORT(name) HEXLOOM_OPTIONAL_IMPORT(name, nullptr)
constexpr Import imports[] = {
#include "loader/imports.def"
};

} // namespace

Result<> bind_imports(const os::LoadedLibrary& ggml) {
    for (const Import& import : imports) {
        void* found = ggml.find<void>(import.name);
        *import.pointer = found != nullptr ? found : reinterpret_cast<void*>(import.substitute);
        if (*import.pointer == nullptr) {
            return error("the program has ggml '{}', which lacks {}; Hexloom needs 0.9.5 or later",
                         version_of(ggml), import.name);
        }
    }
    return Done{};
}

} // namespace hexloom::loader
