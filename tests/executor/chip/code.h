#pragma once

// The library's packets. Each is translated when it first runs.

#include <memory>
#include <vector>

#include "chip/stalls.h"
#include "chip/timing.h"
#include "isa/translate.h"

namespace hexloom::executor {

struct Packet {
    Translation code;
    uint32_t bytes;
    struct Counts {
        uint64_t visits;
        uint64_t vtcm_scalar_loads;
        Ticks ticks; ///< that threads spent here, waiting included
    } counts;
    const char* kind; ///< such as "dot product"
    VectorUse vectors;
};

inline uint32_t code_start;
/// For each word of the code.
inline std::vector<std::unique_ptr<Packet>> packets;

/// With STAND_IN_COVERAGE, the file of this name in that folder has a byte for each word, which
/// is set when a packet that begins there has run in any process.
void set_code(uint32_t start, uint32_t bytes, const std::string& name);
PacketText text_at(uint32_t address);
Packet& translate_packet(uint32_t address);

inline Packet& packet_at(uint32_t address) {
    const uint32_t word = std::rotr(address - code_start, 2);
    return word < packets.size() && packets[word] ? *packets[word] : translate_packet(address);
}

} // namespace hexloom::executor
