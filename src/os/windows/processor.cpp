#include "os/processor.h"

#include <array>
#include <sstream>

#include "os/system.h"
#include "os/windows/registry.h"
#include "os/windows/topology.h"

namespace hexloom::os {
namespace {

#ifdef __x86_64__
/// The bits of XCR0 for the registers that the system must save.
constexpr uint64_t avx_state = 0x6;
constexpr uint64_t avx512_state = 0xE0;
constexpr uint64_t tile_data_state = 0x40000;
constexpr uint64_t tile_state = 0x20000 | tile_data_state;

/// Not from cpuid.h, whose macros clash with windows.h.
std::array<uint32_t, 4> cpuid(uint32_t leaf, uint32_t part) {
    std::array<uint32_t, 4> words{};
    __asm__("cpuid"
            : "=a"(words[0]), "=b"(words[1]), "=c"(words[2]), "=d"(words[3])
            : "a"(leaf), "c"(part));
    return words;
}

uint64_t saved_states() {
    uint32_t low = 0;
    uint32_t high = 0;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return uint64_t{high} << 32 | low;
}

bool has_all(uint64_t word, uint64_t bits) { return (word & bits) == bits; }
#endif

} // namespace

std::string win32::snapdragon_in(const std::string& processor_name) {
    if (processor_name.find("Snapdragon") == std::string::npos) {
        return {};
    }
    std::istringstream words(processor_name);
    for (std::string word; words >> word;) {
        if (word.size() == 8 && word[0] == 'X' && word.find_last_not_of("0123456789") == 2) {
            return word;
        }
    }
    return processor_name;
}

std::string chip_model(const std::filesystem::path& /*root*/) {
    return win32::snapdragon_in(processor_name());
}

Features processor_features() {
    Features has;
#ifdef __x86_64__
    constexpr uint32_t fma_osxsave_avx_f16c = 1U << 12 | 1U << 27 | 1U << 28 | 1U << 29;
    constexpr uint32_t avx512_f_dq_bw_vl = 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31;
    constexpr uint32_t tiles_and_bytes = 3U << 24;
    if (cpuid(0, 0)[0] < 7 || !has_all(cpuid(1, 0)[2], fma_osxsave_avx_f16c)) {
        return has;
    }
    const uint64_t states = saved_states();
    const std::array<uint32_t, 4> leaf = cpuid(7, 0);
    has.avx2 = has_all(states, avx_state) && has_all(leaf[1], 1U << 5);
    has.avxvnni = has.avx2 && leaf[0] >= 1 && has_all(cpuid(7, 1)[0], 1U << 4);
    has.avx512 = has.avx2 && has_all(states, avx512_state) && has_all(leaf[1], avx512_f_dq_bw_vl);
    has.avx512vnni = has.avx512 && has_all(leaf[2], 1U << 11);
    has.amx = has.avx512vnni && has_all(states, tile_state) && has_all(leaf[3], tiles_and_bytes);
#else
    // The registry has copies of the registers that list features. Each field has four bits.
    const auto field = [](const wchar_t* register_name, int first_bit) {
        uint64_t value = 0;
        win32::read_processor_value(register_name, RRF_RT_REG_QWORD, &value, sizeof value);
        return value >> first_bit & 0xF;
    };
    constexpr DWORD has_dot_products = 43; // PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE
    has.dotprod = IsProcessorFeaturePresent(has_dot_products) ||
                  field(L"CP 4030", 44) != 0;             // ID_AA64ISAR0_EL1.DP
    has.i8mm = has.dotprod && field(L"CP 4031", 52) != 0; // ID_AA64ISAR1_EL1.I8MM
#endif
    return has;
}

bool enable_amx() {
#ifdef __x86_64__
    auto* const enable = win32::system_function<BOOL(DWORD64)>(
        L"kernel32.dll", "EnableProcessOptionalXStateFeatures");
    return enable != nullptr && enable(tile_data_state);
#else
    return false;
#endif
}

std::vector<CoreSet> core_classes(const std::string& /*root*/) {
    return win32::Topology::of_this_machine().classes();
}

void spin_pause() { YieldProcessor(); }

} // namespace hexloom::os
