#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include "targets/cpu/cpu.h"

namespace hexloom {

// The build defines HEXLOOM_HAS_<name> for each set that it compiles.
namespace avx2 {
WorkFunction work;
}
namespace avxvnni {
WorkFunction work;
}
namespace avx512 {
WorkFunction work;
}
namespace avx512vnni {
WorkFunction work;
}
namespace dotprod {
WorkFunction work;
}
namespace i8mm {
WorkFunction work;
}

std::vector<InstructionSet> instruction_sets() {
    std::vector<InstructionSet> sets;
#ifdef __x86_64__
    // For the two features that some compilers' __builtin_cpu_supports does not know.
    const auto leaf = [](unsigned number, unsigned part) {
        std::array<unsigned, 4> words{};
        __get_cpuid_count(number, part, words.data(), &words[1], &words[2], &words[3]);
        return words;
    };
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                          (leaf(1, 0)[2] & bit_F16C) != 0;
    [[maybe_unused]] const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512bw") &&
                                             __builtin_cpu_supports("avx512dq") &&
                                             __builtin_cpu_supports("avx512vl");
#endif
#ifdef HEXLOOM_HAS_avx2
    sets.push_back({"avx2", 32, avx2::work, has_avx2});
#endif
#ifdef HEXLOOM_HAS_avxvnni
    sets.push_back({"avxvnni", 32, avxvnni::work, has_avx2 && (leaf(7, 1)[0] & bit_AVXVNNI) != 0});
#endif
#ifdef HEXLOOM_HAS_avx512
    sets.push_back({"avx512", 64, avx512::work, has_avx512});
#endif
#ifdef HEXLOOM_HAS_avx512vnni
    sets.push_back(
        {"avx512vnni", 64, avx512vnni::work, has_avx512 && __builtin_cpu_supports("avx512vnni")});
#endif
#ifdef HEXLOOM_HAS_dotprod
    sets.push_back({"dotprod", 16, dotprod::work, (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0});
#endif
#ifdef HEXLOOM_HAS_i8mm
    sets.push_back(
        {"i8mm", 16, i8mm::work,
         (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 && (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0});
#endif
    return sets;
}

} // namespace hexloom
