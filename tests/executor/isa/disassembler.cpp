// LLVM reads all but the matrix unit's instructions and the hardware counters. Their encodings are
// from target/hexagon/imported/hmx/encode_ext.def of Qualcomm's QEMU, and their names are ours.

#include "isa/disassembler.h"

#include <llvm-c/Disassembler.h>

#include <algorithm>
#include <ranges>

#include "chip/timing.h"
#include "report.h"

extern "C" void LLVMInitializeHexagonTargetInfo();
extern "C" void LLVMInitializeHexagonTargetMC();
extern "C" void LLVMInitializeHexagonDisassembler();

namespace hexloom::executor {
namespace {

constexpr uint32_t parse_bits = 0xC000;
constexpr uint32_t ends_loop = 0x8000;
constexpr uint32_t nop = 0x7F000000;
constexpr size_t most_words = 4;

bool is_duplex(uint32_t word) { return (word & parse_bits) == 0; }
bool is_last(uint32_t word) { return is_duplex(word) || (word & parse_bits) == parse_bits; }
bool is_extender(uint32_t word) { return word >> 28 == 0 && !is_duplex(word); }

LLVMDisasmContextRef open_llvm() {
    LLVMInitializeHexagonTargetInfo();
    LLVMInitializeHexagonTargetMC();
    LLVMInitializeHexagonDisassembler();
    return LLVMCreateDisasmCPUFeatures(
        "hexagon", text("hexagonv{}", timing.costs.version).c_str(),
        text("+hvxv{},+hvx-length128b,+hvx-qfloat", timing.costs.version).c_str(), nullptr, 0,
        nullptr, nullptr);
}

/// Nothing if the word is for LLVM. A product is two words, which this begins and ends.
std::string own_text(uint32_t word) {
    const uint32_t s = word >> 16 & 31;
    const uint32_t t = word >> 8 & 31;
    if (is_duplex(word)) {
        return "";
    }
    if ((word & 0xFFE03FE0) == 0x6A000000 && s >= 20 && s < 28) {
        return text("r{} = upmucnt(#{})", word & 31, s - 20);
    }
    switch (word & 0xFFE020FF) {
    case 0x920000E2: return text("mxproduct.hf(r{},r{},", s, t);
    case 0x920000E0: return text("mxproduct.ub(r{},r{},", s, t);
    case 0x920020EF: return text("hf r{},r{})", s, t);
    case 0x920020E0: return text("ub r{},r{})", s, t);
    case 0x920020E8: return text("ub r{},r{},#2)", s, t); // accumulators
    case 0x920000FE: return t % 16 == 3 ? text("bias = mxmem2(r{})", s) : "";
    case 0xA6E00011: return "mxclracc";
    case 0xA6E00013: return "mxclracc.hf";
    case 0xA6E02004: return text("mxstore.hf(r{},r{})", s, t);
    case 0xA6E0200C: return text("mxretain.hf(r{},r{})", s, t);
    case 0xA6E00006: return text("mxstore.ub(r{},r{})", s, t);
    case 0xA6E0000E: return text("mxretain.ub(r{},r{})", s, t);
    case 0xA6E00010: return t == 0x17 ? text("mxconvert.ub(r{})", s) : "";
    case 0xA6E00018: return text("mxstore(r{},r{})", s, t);
    default: return "";
    }
}

/// The lowest six bits of a branch's or a loop's distance.
uint32_t low_distance(uint32_t word) {
    const uint32_t top = word >> 24;
    return top == 0x60 || top == 0x69 ? (word >> 3 & 3) | (word >> 8 & 15) << 2 : word >> 1 & 63;
}

/// LLVM misreads the target of some extended branches, so it is worked out here.
std::string with_extended_target(std::string line, uint32_t extender, uint32_t word,
                                 uint32_t packet) {
    const size_t at = line.find("0x");
    if (at != std::string::npos) {
        const uint32_t high = (extender >> 16 & 0xFFF) << 20 | (extender & 0x3FFF) << 6;
        const size_t end = line.find_first_not_of("0123456789abcdef", at + 2);
        line.replace(at, end - at, text("{:#x}", packet + (high | low_distance(word))));
    }
    return line;
}

void split_into(std::vector<std::string>& instructions, std::string line) {
    std::ranges::replace(line, '\v', ';');
    for (const auto part : std::views::split(line, ';')) {
        const std::string_view words(part.begin(), part.end());
        const size_t first = words.find_first_not_of(" \t");
        instructions.emplace_back(words.substr(first, words.find_last_not_of(' ') + 1 - first));
    }
}

} // namespace

PacketText disassemble(std::span<const uint32_t> code, uint32_t address) {
    static auto* const llvm = open_llvm();
    const auto first_words = code.first(std::min(code.size(), most_words));
    const auto last = std::ranges::find_if(first_words, is_last);
    if (last == first_words.end()) {
        fail("a packet has no end");
    }
    std::vector<uint32_t> words(first_words.begin(), last + 1);
    std::vector<std::string> own;
    for (uint32_t& word : words) {
        own.push_back(own_text(word));
        word = own.back().empty() ? word : nop | (word & parse_bits);
    }
    PacketText packet{static_cast<uint32_t>(words.size())};
    std::vector<std::string>& all = packet.instructions;
    for (uint32_t i = 0; i < packet.words; ++i) {
        char line[200];
        if (LLVMDisasmInstruction(llvm, reinterpret_cast<uint8_t*>(&words[i]),
                                  4 * (packet.words - i), address + 4 * i, line,
                                  sizeof line) != 4) {
            fail(text("v{} has no packet that begins with {:08x}", timing.version, code[0]));
        }
        if (!all.empty() && all.back().ends_with(',') &&
            all.back().starts_with("mxproduct." + own[i].substr(0, 2)) && own[i].ends_with(')')) {
            all.back() += own[i].substr(3);
        } else if (!own[i].empty()) {
            all.push_back(own[i]);
        } else if (i > 0 && is_extender(words[i - 1])) {
            split_into(all, with_extended_target(line, words[i - 1], words[i], address));
        } else if (!is_extender(words[i])) {
            split_into(all, line);
        }
    }
    for (uint32_t level = 0; level < std::min(2U, packet.words); ++level) {
        if ((words[level] & parse_bits) == ends_loop) {
            all.push_back(text("endloop(#{})", level));
        }
    }
    return packet;
}

} // namespace hexloom::executor
