#include "system/library.h"

#include <cxxabi.h>
#include <elf.h>

#include <fstream>
#include <span>
#include <sstream>

#include "chip/code.h"
#include "chip/memory.h"
#include "report.h"
#include "system/services.h"

namespace hexloom::executor {
namespace {

enum RelocationType : uint8_t { Word = 6, Global = 33, Call = 34, Relative = 35 };
constexpr uint32_t most_bytes = 64 << 20;

std::map<int32_t, uint32_t> tags;

template <class T> T* table(int32_t tag) {
    return reinterpret_cast<T*>(device_view + library_start + tags[tag]);
}

/// Empty if the file ends too early.
template <class T> std::span<const T> part(const std::string& file, size_t at, size_t count) {
    const bool fits = at <= file.size() && count <= (file.size() - at) / sizeof(T);
    return {reinterpret_cast<const T*>(file.data() + (fits ? at : 0)), fits ? count : 0};
}

bool load_segment(const std::string& file, const Elf32_Phdr& segment, const std::string& name) {
    const auto bytes = part<uint8_t>(file, segment.p_offset, segment.p_filesz);
    if ((segment.p_vaddr | segment.p_offset) % 4096 != 0 || bytes.size() != segment.p_filesz ||
        uint64_t{segment.p_vaddr} + std::max(segment.p_memsz, segment.p_filesz) > most_bytes) {
        return false;
    }
    const uint32_t start = library_start + segment.p_vaddr;
    std::ranges::copy(bytes, device_view + start);
    mark(start, segment.p_memsz, (segment.p_flags & PF_W) != 0 ? Line::Private : Line::ReadOnly);
    if ((segment.p_flags & PF_X) != 0) {
        set_code(start, segment.p_memsz, name);
    }
    return true;
}

bool relocate(int32_t list, int32_t bytes) {
    for (const Elf32_Rela& each :
         std::span(table<Elf32_Rela>(list), tags[bytes] / sizeof(Elf32_Rela))) {
        const uint32_t type = ELF32_R_TYPE(each.r_info);
        const Elf32_Sym& symbol = table<Elf32_Sym>(DT_SYMTAB)[ELF32_R_SYM(each.r_info)];
        const bool imported = type != Relative && symbol.st_shndx == SHN_UNDEF;
        const uint32_t value = imported ? find_service(table<char>(DT_STRTAB) + symbol.st_name)
                                        : library_start + symbol.st_value;
        if ((value == 0 && ELF32_ST_BIND(symbol.st_info) != STB_WEAK) ||
            (type != Word && (type < Global || type > Relative))) {
            return false;
        }
        const uint32_t word = value + each.r_addend;
        std::memcpy(writable(library_start + each.r_offset, sizeof word, false), &word,
                    sizeof word);
    }
    return true;
}

void read_functions(const std::string& file, const Elf32_Ehdr& header) {
    const auto sections = part<Elf32_Shdr>(file, header.e_shoff, header.e_shnum);
    for (const Elf32_Shdr& section : sections) {
        const size_t count =
            section.sh_type == SHT_SYMTAB ? section.sh_size / sizeof(Elf32_Sym) : 0;
        for (const Elf32_Sym& symbol : part<Elf32_Sym>(file, section.sh_offset, count)) {
            if (ELF32_ST_TYPE(symbol.st_info) == STT_FUNC) {
                functions[library_start + symbol.st_value] = {
                    &file.at(sections[section.sh_link].sh_offset + symbol.st_name), symbol.st_size};
            }
        }
    }
}

/// Whether the last section has the CRC-32 of the loadable segments, as they lie in memory.
bool has_right_checksum(const std::string& file, const Elf32_Ehdr& header) {
    uint32_t sum = ~0U;
    for (const Elf32_Phdr& segment : part<Elf32_Phdr>(file, header.e_phoff, header.e_phnum)) {
        for (uint32_t at = 0; segment.p_type == PT_LOAD && at < segment.p_memsz; ++at) {
            sum ^= device_view[library_start + segment.p_vaddr + at];
            for (int bit = 0; bit < 8; ++bit) {
                sum = sum >> 1 ^ (sum & 1) * 0xEDB88320U;
            }
        }
    }
    const auto sections = part<Elf32_Shdr>(file, header.e_shoff, header.e_shnum);
    if (sections.empty() || sections.back().sh_type != 0xD3574956) {
        return false;
    }
    const auto content = part<char>(file, sections.back().sh_offset, 8);
    const uint32_t right[] = {0x56495753, ~sum}; // "SWIV"
    return !content.empty() && std::memcmp(content.data(), right, sizeof right) == 0;
}

/// The flags have a library's version in hexadecimal digits.
bool suits_chip(const Elf32_Ehdr& header) {
    return std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_type == ET_DYN &&
           header.e_machine == EM_QDSP6 &&
           (header.e_flags >> 4 & 15) * 10 + (header.e_flags & 15) <= timing.version;
}

} // namespace

bool load_library(const std::filesystem::path& path) {
    std::ostringstream content;
    content << std::ifstream(path, std::ios::binary).rdbuf();
    const std::string file = std::move(content).str();
    const auto header = part<Elf32_Ehdr>(file, 0, 1);
    if (header.empty() || !suits_chip(header[0])) {
        return false;
    }
    uint32_t loaded = 0;
    for (const Elf32_Phdr& segment : part<Elf32_Phdr>(file, header[0].e_phoff, header[0].e_phnum)) {
        if (segment.p_type == PT_LOAD &&
            (++loaded > 2 || !load_segment(file, segment, path.filename()))) {
            return false;
        }
        const size_t count =
            segment.p_type == PT_DYNAMIC ? segment.p_filesz / sizeof(Elf32_Dyn) : 0;
        for (const Elf32_Dyn& entry : part<Elf32_Dyn>(file, segment.p_offset, count)) {
            tags[entry.d_tag] = entry.d_un.d_val;
        }
    }
    if (timing.version >= 81 && !has_right_checksum(file, header[0])) {
        return false;
    }
    read_functions(file, header[0]);
    return tags.contains(DT_HASH) && !tags.contains(DT_NEEDED) && !tags.contains(DT_TEXTREL) &&
           !tags.contains(DT_INIT_ARRAY) && relocate(DT_RELA, DT_RELASZ) &&
           relocate(DT_JMPREL, DT_PLTRELSZ);
}

uint32_t find_export(std::string_view name) {
    for (const Elf32_Sym& symbol :
         std::span(table<Elf32_Sym>(DT_SYMTAB), table<uint32_t>(DT_HASH)[1])) {
        if (symbol.st_shndx != SHN_UNDEF && name == table<char>(DT_STRTAB) + symbol.st_name) {
            return library_start + symbol.st_value;
        }
    }
    return 0;
}

std::string function_at(uint32_t address) {
    const auto after = functions.upper_bound(address);
    if (after == functions.begin() ||
        address - std::prev(after)->first >= std::prev(after)->second.bytes) {
        return "no function";
    }
    const std::string& symbol = std::prev(after)->second.name;
    const std::unique_ptr<char, decltype(&std::free)> name(
        abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
    return name ? name.get() : symbol;
}

std::string describe_address(uint32_t address) {
    return address < library_start
               ? text("the address {:#x}", address)
               : text("{:#x} in {}", address - library_start, function_at(address));
}

} // namespace hexloom::executor
