#include "chip/code.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "chip/memory.h"
#include "report.h"

namespace hexloom::executor {
namespace {

uint8_t* coverage;

const char* kind_of(const PacketText& packet, bool uses_vectors) {
    static constexpr std::pair<const char*, const char*> marks[] = {
        {"mx", "HMX"},           {"dmlink", "DMA"},
        {"dmpoll", "DMA"},       {"vrmpy(v", "dot product"},
        {".qf", "vector float"}, {".sf", "vector float"},
        {".hf", "vector float"}};
    for (const auto& [mark, kind] : marks) {
        for (const std::string& instruction : packet.instructions) {
            if (instruction.find(mark) != std::string::npos) {
                return kind;
            }
        }
    }
    return uses_vectors ? "other vector" : "scalar";
}

} // namespace

void set_code(uint32_t start, uint32_t bytes, const std::string& name) {
    code_start = start;
    packets.resize(bytes / 4);
    if (const std::string folder = setting("STAND_IN_COVERAGE"); !folder.empty()) {
        const int file = open(text("{}/{}", folder, name).c_str(), O_RDWR | O_CREAT, 0644);
        if (file < 0 || ftruncate(file, bytes / 4) != 0) {
            fail(text("nothing can be written into STAND_IN_COVERAGE, '{}'", folder));
        }
        coverage = static_cast<uint8_t*>(mmap(nullptr, bytes / 4, PROT_WRITE, MAP_SHARED, file, 0));
    }
}

PacketText text_at(uint32_t address) {
    const uint32_t word = std::rotr(address - code_start, 2);
    if (word >= packets.size()) {
        fail("a branch leaves the library's code");
    }
    return disassemble({reinterpret_cast<uint32_t*>(device_view + address), packets.size() - word},
                       address);
}

Packet& translate_packet(uint32_t address) {
    const PacketText packet = text_at(address);
    const uint32_t word = (address - code_start) / 4;
    packets[word] = std::make_unique<Packet>(Packet{translate(packet, address), 4 * packet.words});
    packets[word]->kind = kind_of(packet, packets[word]->code.uses_vectors);
    packets[word]->vectors = vector_use(packet);
    if (coverage != nullptr) {
        coverage[word] = 1;
    }
    return *packets[word];
}

} // namespace hexloom::executor
