#include "os/processor.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#ifdef __ANDROID__
#include <sys/system_properties.h>
#endif

#include <algorithm>
#include <array>
#include <cctype>
#include <fstream>
#include <functional>
#include <map>

namespace hexloom::os {
namespace {

// Linux's Documentation/arch/x86/xstate.rst has the requests, and the number of the tiles' state.
[[maybe_unused]] constexpr long get_supported_states = 0x1021;
[[maybe_unused]] constexpr long request_permission = 0x1023;
[[maybe_unused]] constexpr long tile_data = 18;

std::string first_line(const std::filesystem::path& file) {
    std::ifstream in(file);
    std::string line;
    std::getline(in, line);
    return line;
}

/// Android lets an app read its properties, but often not /sys.
std::string model_from_properties() {
#ifdef __ANDROID__
    char maker[PROP_VALUE_MAX] = {};
    char model[PROP_VALUE_MAX] = {};
    __system_property_get("ro.soc.manufacturer", maker);
    __system_property_get("ro.soc.model", model);
    return maker[0] == 'Q' ? model : ""; // "QTI" or "Qualcomm"
#else
    return {};
#endif
}

/// The device tree lists the board first and the chip last, each as "vendor,name" and a zero byte.
std::string model_from_device_tree(const std::filesystem::path& root) {
    std::ifstream in(root / "proc/device-tree/compatible");
    std::string model;
    for (std::string entry; std::getline(in, entry, '\0');) {
        model = entry.starts_with("qcom,") ? entry.substr(5) : model;
    }
    return model;
}

} // namespace

std::string chip_model(const std::filesystem::path& root) {
    std::string model = model_from_properties();
    if (const auto soc = root / "sys/devices/soc0";
        model.empty() && first_line(soc / "family") == "Snapdragon") {
        model = first_line(soc / "machine");
    }
    model = model.empty() ? model_from_device_tree(root) : model;
    std::ranges::transform(model, model.begin(), [](unsigned char c) { return std::toupper(c); });
    return model;
}

Features processor_features() {
    Features has;
#ifdef __x86_64__
    // For the features that some compilers' __builtin_cpu_supports does not know.
    const auto leaf = [](unsigned number, unsigned part) {
        std::array<unsigned, 4> words{};
        __get_cpuid_count(number, part, words.data(), &words[1], &words[2], &words[3]);
        return words;
    };
    has.avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
               (leaf(1, 0)[2] & bit_F16C) != 0;
    has.avxvnni = has.avx2 && (leaf(7, 1)[0] & bit_AVXVNNI) != 0;
    has.avx512 = has.avx2 && __builtin_cpu_supports("avx512bw") &&
                 __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    has.avx512vnni = has.avx512 && __builtin_cpu_supports("avx512vnni");
    constexpr unsigned tiles_and_bytes = 3U << 24;
    uint64_t states = 0;
    has.amx = has.avx512vnni && (leaf(7, 0)[3] & tiles_and_bytes) == tiles_and_bytes &&
              syscall(SYS_arch_prctl, get_supported_states, &states) == 0 &&
              (states >> tile_data & 1) != 0;
#elif defined(__aarch64__)
    has.dotprod = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
    has.i8mm = has.dotprod && (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
#endif
    return has;
}

bool enable_amx() {
#ifdef __x86_64__
    return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
    return false;
#endif
}

std::vector<CoreSet> core_classes(const std::string& root) {
    // Arm gives each core a capacity. Elsewhere the highest clock tells the kinds apart.
    std::map<uint64_t, CoreSet, std::greater<>> by_speed;
    for (const char* measure : {"/cpu_capacity", "/cpufreq/cpuinfo_max_freq"}) {
        if (by_speed.size() > 1) {
            break;
        }
        by_speed.clear();
        // A core that is offline may have no file, so a few gaps do not end the list.
        for (size_t core = 0, missing = 0; core < CoreSet().size() && missing < 16; ++core) {
            std::ifstream in(root + "/sys/devices/system/cpu/cpu" + std::to_string(core) + measure);
            uint64_t speed = 0;
            missing = in >> speed ? 0 : missing + 1;
            if (missing == 0) {
                by_speed[speed].set(core);
            }
        }
    }
    // Cores of one kind differ by a few percent in their boost clocks.
    std::vector<CoreSet> classes;
    uint64_t fastest = 0;
    for (const auto& [speed, cores] : by_speed) {
        if (classes.empty() || speed * 100 < fastest * 85) {
            classes.emplace_back();
            fastest = speed;
        }
        classes.back() |= cores;
    }
    return classes;
}

void spin_pause() {
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

} // namespace hexloom::os
