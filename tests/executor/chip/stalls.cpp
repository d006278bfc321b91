#include "chip/stalls.h"

#include <algorithm>
#include <cctype>
#include <string_view>

namespace hexloom::executor {
namespace {

/// Those that a part of an instruction names, alone or as a pair such as v3:2.
uint32_t registers_in(std::string_view part) {
    uint32_t all = 0;
    for (size_t at = 0; at + 1 < part.size(); ++at) {
        if (part[at] == 'v' && std::isdigit(part[at + 1]) != 0) {
            char* end = nullptr;
            const auto number = static_cast<uint32_t>(std::strtoul(&part[at + 1], &end, 10));
            all |=
                1U << number | (*end == ':' && std::isdigit(end[1]) != 0 ? 1U << (number ^ 1) : 0);
        }
    }
    return all;
}

bool reads_early(std::string_view value) {
    static constexpr std::string_view marks[] = {
        "mpy",      "vmpa",      "vasr",    "vasl",   "vlsr",    "vrotr",  "vcl0",
        "vnormamt", "vpopcount", "vround",  "valign", "vlalign", "vror",   "vdeal",
        "vshuff(",  "vdelta",    "vrdelta", "vlut",   "vpack",   "vunpack"};
    return std::ranges::any_of(
        marks, [&](std::string_view mark) { return value.find(mark) != std::string_view::npos; });
}

} // namespace

VectorUse vector_use(const PacketText& packet) {
    VectorUse use{};
    for (const std::string_view instruction : packet.instructions) {
        const size_t equals = instruction.find('=');
        if (equals != std::string_view::npos) {
            const std::string_view value = instruction.substr(equals);
            use.written |= registers_in(instruction.substr(0, equals));
            use.read_early |= reads_early(value) ? registers_in(value) : 0;
        }
    }
    return use;
}

} // namespace hexloom::executor
