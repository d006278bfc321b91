// Adds the sets of sets.cmake to the targets of the tests. The build defines HEXLOOM_HAS_<name>.

#include "support/backend.h"
#include "targets/cpu/cpu.h"

namespace hexloom {

namespace avxvnni_emulated {
WorkFunction work;
}
namespace avx512_emulated {
WorkFunction work;
}
namespace avx512vnni_emulated {
WorkFunction work;
}

namespace {

template <WorkFunction* Work, uint32_t VectorBytes, bool HasAmx = false>
void add_emulated(const char* name) {
    const auto open = [](const Options& options) {
        bool (*const enable_amx)() = [] { return true; };
        return make_cpu_device(
            options, {"emulated", VectorBytes, Work, true, HasAmx ? enable_amx : nullptr});
    };
    test::extra_targets().push_back({.name = name, .open = open});
}

[[maybe_unused]] const bool added = [] {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2")) { // which the emulation is made of
        return false;
    }
#ifdef HEXLOOM_HAS_avxvnni_emulated
    add_emulated<avxvnni_emulated::work, 32>("avxvnni_emulated");
#endif
#ifdef HEXLOOM_HAS_avx512_emulated
    add_emulated<avx512_emulated::work, 64>("avx512_emulated");
#endif
#ifdef HEXLOOM_HAS_avx512vnni_emulated
    add_emulated<avx512vnni_emulated::work, 64, true>("avx512vnni_emulated");
#endif
    return true;
}();

} // namespace
} // namespace hexloom
