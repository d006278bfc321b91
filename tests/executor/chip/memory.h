#pragma once

// The device's 4 GiB of addresses. Of memory that it shares with the host it sees a copy, as if
// through a cache that never gives up a line: a line is read when it is first touched, and written
// back, whole, only when it is cleaned.
//
// Time is kept apart from that, by a direct-mapped cache in which a hit is free.

#include <cstring>

#include "chip/threads.h"

namespace hexloom::executor {

enum class Line : uint8_t {
    Unmapped,
    Stack, ///< taken to be in the cache
    Vtcm,
    ReadOnly,
    Private,
    Descriptor, ///< private, and the DMA engine has been given it
    // Shared with the host.
    Absent,
    Clean,
    Dirty,
};

inline constexpr uint32_t caller_stack_top = 0x0080'0000;
inline constexpr uint32_t call_data_start = 0x0090'0000;
inline constexpr uint32_t library_start = 0x0100'0000;
inline constexpr uint32_t shared_start = 0x1000'0000;
inline constexpr uint32_t vtcm_start = 0xF000'0000;
/// For bytes that the library may not rely on. Four are a huge float, and no address.
inline constexpr uint8_t poison = 0xFE;

inline uint8_t* device_view;
inline Line* lines;

void reserve_addresses();
void mark(uint32_t address, uint32_t bytes, Line kind);
inline bool in_vtcm(uint32_t address) { return lines[address / line_bytes] == Line::Vtcm; }

/// Gives 0 if there is no room.
uint32_t map_shared(int descriptor, uint32_t bytes);
/// What has not been written back is lost. False if that is no mapping.
bool unmap_shared(uint32_t address, uint32_t bytes);
/// Both write back and forget.
void clean_line(uint32_t address);
void clean_cache();

/// For DMA, which takes no time here. With `bypass`, they give what the host sees.
const uint8_t* readable(uint32_t address, uint32_t bytes, bool bypass);
uint8_t* writable(uint32_t address, uint32_t bytes, bool bypass);

/// Each checks an access to one line, makes its bytes ready, and takes its time.
void note_load(uint32_t address, bool scalar);
void note_store(uint32_t address);
void prefetch(uint32_t address, uint32_t bytes);
[[noreturn]] void fail_misaligned(uint32_t address);

template <class T> T load(uint32_t address) {
    if (address % sizeof(T) != 0) {
        fail_misaligned(address);
    }
    if (lines[address / line_bytes] != Line::Stack) {
        note_load(address, true);
    }
    T value;
    std::memcpy(&value, device_view + address, sizeof value);
    return value;
}

template <class T> void store(uint32_t address, T value) {
    if (address % sizeof(T) != 0) {
        fail_misaligned(address);
    }
    if (lines[address / line_bytes] != Line::Stack) {
        note_store(address);
    }
    std::memcpy(device_view + address, &value, sizeof value);
}

} // namespace hexloom::executor
