#pragma once

#include <cstdint>

namespace hexloom::os {

/// From how many places at once a core reads memory fastest. Zen 5 was measured to read one
/// stream a seventh faster than two, and the earlier processors that were tried to prefer two.
inline uint32_t best_read_streams() {
#ifdef __x86_64__
    uint32_t signature = 1;
    __asm__("cpuid" : "+a"(signature) : : "ebx", "ecx", "edx");
    constexpr uint32_t zen_5 = 0x1A; // a family that no other maker uses
    return (signature >> 8 & 0xFU) + (signature >> 20 & 0xFFU) == zen_5 ? 1 : 2;
#else
    return 2;
#endif
}

} // namespace hexloom::os
