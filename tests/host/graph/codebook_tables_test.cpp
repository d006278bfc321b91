// ggml's own codebooks go through their tables in the matmul's tests.

#include "host/graph/codebook_tables.h"

#include <gtest/gtest.h>

namespace hexloom::test::codebook_tables_test {
namespace {

/// Every column has code 0, but for the last of some entries.
std::vector<CodebookEntry> with_last_codes(Type type, uint32_t (*code)(uint32_t index)) {
    const Levels levels = levels_of(type);
    std::vector<CodebookEntry> entries(info(type).entries);
    for (uint32_t index = 0; index < entries.size(); ++index) {
        entries[index] =
            static_cast<CodebookEntry>(code(index) << levels.bit_of(levels.columns - 1));
    }
    return with_tables(type, entries);
}

TEST(CodebookTables, RefuseEntriesThatAreNotSorted) {
    for (const Type type : {Type::IQ2_XS, Type::IQ3_XXS}) {
        EXPECT_EQ(with_last_codes(type, [](uint32_t index) { return index / 128 % 2; }).size(),
                  bytes_with_tables(type) / sizeof(CodebookEntry));
        EXPECT_TRUE(with_last_codes(type, [](uint32_t index) { return index % 2; }).empty());
    }
}

} // namespace
} // namespace hexloom::test::codebook_tables_test
