#pragma once

// A codebook's entries are followed by the same codebook as tables of bytes, for the NPU.
//
// An HVX lookup reads 256 bits of a table, so the NPU's time goes with a table's size. ggml sorts
// a codebook by its last column, then by the one before, and so on. Only the first eight bits of
// an entry therefore need a byte in `firsts`. The rest stay the same over a run of entries.
//
// Eight columns are two quads, each a byte of codes: [1][3][0][2]. An entry's second quad is
// `seconds` of its run's number. For each 16 entries, `ends` has a bit for those that end a run,
// and `runs` counts the runs that end there or before.
//
// Of four columns, a byte of `firsts` is [1][0][the low two bits of 2]. The other four bits rise
// at most once within eight entries, and by one. They are bits 3 to 6 of the sum of the index and
// those eight entries' byte in `rises`.

#include "batch/codebook.h"

namespace hexloom {

struct CodebookTables {
    static constexpr uint32_t vector_bytes = 128;
    static constexpr uint32_t run_group = 16;
    static constexpr uint32_t rise_group = 8;
    static constexpr uint32_t most_runs = 96;

    // In vectors.
    uint32_t firsts = 0;
    uint32_t rises;
    uint32_t ends;
    uint32_t runs;
    uint32_t seconds;
    uint32_t vectors;

    constexpr explicit CodebookTables(Type type)
        : rises(info(type).entries / vector_bytes), ends(rises),
          runs(ends + ceil_div(info(type).entries / run_group * 2, vector_bytes)),
          seconds(runs + 1), vectors(levels_of(type).columns == 8 ? seconds + 1 : rises + 1) {}

    [[nodiscard]] constexpr uint32_t bytes() const { return vectors * vector_bytes; }

    /// Where vlut32 and vlut16 expect the i-th element of a table, among so many in a vector.
    static constexpr uint32_t place_of(uint32_t i, uint32_t elements = vector_bytes) {
        const uint32_t half = elements / 2;
        return i / elements * elements + i % half * 2 + i / half % 2;
    }
};

/// Of a codebook and its tables.
HEXLOOM_INLINE constexpr uint32_t bytes_with_tables(Type type) {
    return codebook_bytes(type) + CodebookTables(type).bytes();
}

} // namespace hexloom
