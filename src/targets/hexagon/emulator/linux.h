#pragma once

// What the emulated program asks of Linux, through qemu.

#include "targets/hexagon/device/system.h"

namespace hexloom::npu {

enum class Linux : uint32_t {
    Close = 57,
    Write = 64,
    Exit = 93,
    ExitGroup = 94,
    ProcessControl = 167,
    ThreadId = 178,
    ReceiveMessage = 212,
    Unmap = 215,
    Clone = 220,
    Map = 222,
    Protect = 226,
    ClockTime = 403,
    ClockSleep = 407,
    Futex = 422,
};

inline uint32_t system_call(Linux number, uint32_t a = 0, uint32_t b = 0, uint32_t c = 0,
                            uint32_t d = 0, uint32_t e = 0) {
    register uint32_t r0 __asm__("r0") = a;
    register uint32_t r1 __asm__("r1") = b;
    register uint32_t r2 __asm__("r2") = c;
    register uint32_t r3 __asm__("r3") = d;
    register uint32_t r4 __asm__("r4") = e;
    register uint32_t r5 __asm__("r5") = 0;
    register uint32_t r6 __asm__("r6") = static_cast<uint32_t>(number);
    __asm__ volatile("trap0(#1)"
                     : "+r"(r0)
                     : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6)
                     : "memory");
    return r0;
}

inline bool failed(uint32_t result) { return result > 0xFFFFF000; }

inline constexpr uint32_t shared_mapping = 0x01;
inline constexpr uint32_t private_anonymous_mapping = 0x22;
/// A multiple of the page size of any version of qemu.
inline constexpr uint32_t page_bytes = 64 << 10;

/// Lets HAP_mmap find our descriptor by the parent's number. False if there are too many.
bool attach(int32_t parents, int32_t ours);
bool detach(int32_t parents);

} // namespace hexloom::npu
