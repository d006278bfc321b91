#include "host/runtime/buffer.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "support/numbers.h"

namespace hexloom::test::buffer_test {
namespace {

Bytes random_bytes(Random& random, size_t count) {
    Bytes bytes(count);
    for (uint8_t& byte : bytes) {
        byte = static_cast<uint8_t>(random.bits());
    }
    return bytes;
}

Bytes read(const Buffer& buffer, uint64_t offset, uint64_t count) {
    Bytes bytes(count);
    buffer.read(offset, bytes);
    return bytes;
}

View view_of(const Matrices& matrices) {
    const Shape shape{matrices.columns, matrices.rows, matrices.count, 1};
    return {
        .type = matrices.type, .shape = shape, .stride = contiguous_strides(matrices.type, shape)};
}

TEST(Buffer, TilesEveryQuantisedTypeWithoutLoss) {
    Random random(1);
    for (const TypeInfo& format : type_table) {
        if (!format.quantised()) {
            continue;
        }
        const Matrices matrices{static_cast<Type>(&format - type_table), 512, 33, 2};
        const Bytes written = random_bytes(random, matrices.bytes());
        Bytes memory(written.size());
        Buffer buffer(std::make_unique<Memory>(memory));
        buffer.write_tiled(0, matrices, written.data());
        EXPECT_FALSE(memory == written) << format.name;
        EXPECT_TRUE(read(buffer, 0, written.size()) == written) << format.name;
        buffer.keep_plain(0, 1);
        EXPECT_TRUE(memory == written) << format.name;
    }
}

TEST(Buffer, ActsAsPlainBytesWhateverIsTiled) {
    Random random(1);
    Bytes memory(8000);
    Bytes model = memory;
    Buffer buffer(std::make_unique<Memory>(memory));
    int changed_layouts = 0;
    for (int round = 0; round < 1500; ++round) {
        const Matrices matrices{random.one_of({Type::Q4_0, Type::MXFP4}), random.one_of({32U, 64U}),
                                random.one_of({32U, 40U, 64U}), random.one_of({1U, 2U})};
        const int64_t action = random.between(0, 4);
        const int64_t count = action < 2 ? matrices.bytes() : random.between(1, 1500);
        const int64_t offset = random.between(0, std::ssize(memory) - count);
        const Bytes bytes = action == 3 ? Bytes(count, 7) : random_bytes(random, count);
        const uint64_t epoch = buffer.epoch();
        switch (action) {
        case 0: buffer.write_tiled(offset, matrices, bytes.data()); break;
        case 1: buffer.tile(offset, matrices); break;
        case 2: buffer.write(offset, bytes); break;
        case 3: buffer.fill(offset, count, 7); break;
        default: buffer.keep_plain(offset, count);
        }
        if (action != 1 && action != 4) {
            std::ranges::copy(bytes, model.begin() + offset);
        }
        changed_layouts += buffer.epoch() != epoch ? 1 : 0;
        ASSERT_TRUE(read(buffer, 0, model.size()) == model) << round;
        const int64_t from = random.between(0, std::ssize(memory) - count);
        ASSERT_TRUE(std::ranges::equal(read(buffer, from, count), std::span(&model[from], count)));
        ASSERT_TRUE(action != 0 ||
                    (buffer.epoch() != epoch && buffer.is_tiled_as(offset, view_of(matrices))));
        ASSERT_TRUE(action < 2 ||
                    std::equal(&model[offset], &model[offset] + count, &memory[offset]));
    }
    EXPECT_GT(changed_layouts, 500);
}

TEST(Buffer, OffersTilesOnlyToViewsOfWholeStrips) {
    const Matrices matrices{Type::Q8_0, 64, 64, 2};
    Bytes memory(matrices.bytes());
    Buffer buffer(std::make_unique<Memory>(memory));
    buffer.tile(0, matrices);
    const uint64_t row = matrices.row_size();
    EXPECT_TRUE(buffer.is_tiled_as(matrices.matrix_size(), view_of({Type::Q8_0, 64, 64, 1})));
    EXPECT_TRUE(buffer.is_tiled_as(32 * row, view_of({Type::Q8_0, 64, 96, 1})));
    EXPECT_FALSE(buffer.is_tiled_as(row, view_of({Type::Q8_0, 64, 32, 1})));
    EXPECT_FALSE(buffer.is_tiled_as(0, view_of({Type::Q8_0, 64, 40, 1})));
    EXPECT_FALSE(buffer.is_tiled_as(0, view_of({Type::Q8_0, 32, 64, 1})));
    EXPECT_FALSE(buffer.is_tiled_as(0, view_of({Type::Q4_0, 64, 64, 1})));
    EXPECT_FALSE(buffer.is_tiled_as(64 * row, view_of({Type::Q8_0, 64, 96, 1})));
}

TEST(Buffer, KeepsARangePlainUntilItIsWrittenAnew) {
    const Matrices matrices{Type::Q8_0, 32, 32, 1};
    Bytes memory(matrices.bytes());
    Buffer buffer(std::make_unique<Memory>(memory));
    buffer.tile(0, matrices);
    const uint64_t epoch = buffer.epoch();
    buffer.keep_plain(5, 1);
    EXPECT_NE(buffer.epoch(), epoch);
    buffer.tile(0, matrices);
    EXPECT_FALSE(buffer.is_tiled_as(0, view_of(matrices)));
    buffer.fill(0, 1, 0);
    buffer.tile(0, matrices);
    EXPECT_TRUE(buffer.is_tiled_as(0, view_of(matrices)));
}

} // namespace
} // namespace hexloom::test::buffer_test
