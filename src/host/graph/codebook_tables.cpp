#include "host/graph/codebook_tables.h"

namespace hexloom {
namespace {

class TableWriter {
public:
    /// The codebook has room for its tables, and zeros there.
    TableWriter(Type type, CodebookEntry* codebook)
        : count_(info(type).entries), levels_(levels_of(type)), tables_(type), codebook_(codebook) {
    }

    [[nodiscard]] bool write() const { return levels_.columns == 8 ? write_runs() : write_rises(); }

private:
    [[nodiscard]] uint32_t code(uint32_t index, int column) const {
        return codebook_[index] >> levels_.bit_of(column) & (levels_.codes() - 1);
    }
    [[nodiscard]] CodebookEntry* table_at(size_t vector) const {
        return codebook_ + count_ + vector * CodebookTables::vector_bytes / sizeof(CodebookEntry);
    }
    void put(uint32_t table, uint32_t i, uint32_t value) const {
        reinterpret_cast<uint8_t*>(table_at(table))[CodebookTables::place_of(i)] =
            static_cast<uint8_t>(value);
    }

    [[nodiscard]] bool write_runs() const {
        constexpr uint32_t group = CodebookTables::run_group;
        const auto quad = [&](uint32_t index, int first) {
            return code(index, first + 1) << 6 | code(index, first + 3) << 4 |
                   code(index, first) << 2 | code(index, first + 2);
        };
        uint32_t run = 0;
        for (uint32_t index = 0; index < count_; ++index) {
            if (run == CodebookTables::most_runs) {
                return false;
            }
            put(tables_.firsts, index, quad(index, 0));
            put(tables_.seconds, run, quad(index, 4));
            if (index + 1 < count_ && quad(index + 1, 4) != quad(index, 4)) {
                const uint32_t place =
                    CodebookTables::place_of(index / group, CodebookTables::vector_bytes / 2);
                table_at(tables_.ends)[place] |= 1U << index % group;
                ++run;
            }
            put(tables_.runs, index / group, run);
        }
        return true;
    }

    [[nodiscard]] bool write_rises() const {
        constexpr uint32_t group = CodebookTables::rise_group;
        const auto rest = [&](uint32_t index) { return code(index, 3) << 1 | code(index, 2) >> 2; };
        for (uint32_t first = 0; first < count_; first += group) {
            uint32_t sum = 0; // which is what the group's first index must give
            for (uint32_t index = first; index < first + group; ++index) {
                put(tables_.firsts, index,
                    code(index, 1) << 5 | code(index, 0) << 2 | (code(index, 2) & 3));
                sum += rest(index);
            }
            for (uint32_t i = 0; i < group; ++i) {
                if ((sum + i) / group != rest(first + i)) {
                    return false;
                }
            }
            put(tables_.rises, first / group, sum - first);
        }
        return true;
    }

    uint32_t count_;
    Levels levels_;
    CodebookTables tables_;
    CodebookEntry* codebook_;
};

} // namespace

std::vector<CodebookEntry> with_tables(Type type, std::vector<CodebookEntry> entries) {
    entries.resize(bytes_with_tables(type) / sizeof(CodebookEntry));
    if (!TableWriter(type, entries.data()).write()) {
        entries.clear();
    }
    return entries;
}

} // namespace hexloom
