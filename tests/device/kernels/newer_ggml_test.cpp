// The kernels that only ggml 1.1 asks for. Their ops are made here, so any ggml will do.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "device/kernels/sweeps.h"
#include "host/kernels/row_programs.h"
#include "host/runtime/buffer.h"
#include "host/runtime/self_test.h"
#include "targets/targets.h"

namespace hexloom::test::newer_ggml_cases {
namespace {

Shape matrix(uint64_t columns, uint64_t rows) { return {columns, rows, 1, 1}; }

/// A sign, four bits of exponent with a bias of 7, and three of mantissa.
double from_f8(uint8_t byte) {
    const int exponent = byte >> 3 & 15;
    const double size = std::ldexp((byte & 7) + (exponent > 0 ? 8 : 0), std::max(exponent, 1) - 10);
    return byte >= 128 ? -size : size;
}

class NewerGgml : public OnTarget {
protected:
    /// An input that holds these bytes.
    template <class Element>
    static Operand raw(Trial& trial, Type type, const Shape& shape,
                       const std::vector<Element>& all) {
        const Operand operand = trial.place(type, shape, Use::Read);
        std::memcpy(trial.data(operand), all.data(), all.size() * sizeof(Element));
        return operand;
    }

    static Known floats(Trial& trial, const Shape& shape, const Numbers& all) {
        return trial.input(Type::F32, shape,
                           [&](const Shape& at) { return all[at[1] * shape[0] + at[0]]; });
    }

    void expect_right(const std::function<void(Trial&)>& build) {
        Settings settings = GetParam().settings;
        settings.emplace("NHVX", "2");
        const Options options = options_from(settings);
        const std::unique_ptr<Device> device = GetParam().open != nullptr
                                                   ? GetParam().open(options)
                                                   : std::move(open_devices(options).at(0));
        Result<std::unique_ptr<Memory>> memory = device->allocate(2 << 20);
        ASSERT_TRUE(memory) << memory.error().message;
        Buffer buffer(std::move(*memory));
        Trial trial;
        trial.graph.buffer_bytes = {buffer.memory().size()};
        build(trial);
        const Result<Plan> plan = make_plan(trial.graph, device->machine(0), {.fusions = 0});
        ASSERT_TRUE(plan) << plan.error().message;
        const Result<> right = run_trial(trial, *plan, *device, buffer);
        EXPECT_TRUE(right) << right.error().message;
    }

    Numbers reals(uint64_t count) {
        Numbers numbers(count);
        std::ranges::generate(numbers, [&] { return random_.real(-1, 1); });
        return numbers;
    }

    /// From -1 to `count`, so that some are out of range.
    std::vector<int32_t> indices(uint64_t how_many, uint64_t count) {
        std::vector<int32_t> all(how_many);
        std::ranges::generate(all, [&] {
            return static_cast<int32_t>(random_.between(-1, static_cast<int64_t>(count)));
        });
        return all;
    }

    void add_f8_product(Trial& trial, uint64_t columns, uint64_t rows, uint64_t tokens) {
        Bytes weights(columns * rows);
        std::ranges::generate(weights, [&] { // any but NaN
            return static_cast<uint8_t>(random_.between(0, 126) + random_.one_of({0, 128}));
        });
        const Numbers x = reals(columns * tokens);
        Numbers sums(rows * tokens);
        for (size_t i = 0; i < sums.size(); ++i) {
            for (size_t k = 0; k < columns; ++k) {
                sums[i] += from_f8(weights[i % rows * columns + k]) * x[i / rows * columns + k];
            }
        }
        // Eight units in the last place of a sum of terms up to 448, with random signs.
        const double bound = 0x1p-20 * 448 * std::sqrt(columns);
        auto& matmul = trial.begin<MatMulOp>("a product");
        matmul.parts[0].weight = raw(trial, Type::F8_E4M3, matrix(columns, rows), weights);
        matmul.activations = rows_of(floats(trial, matrix(columns, tokens), x));
        matmul.parts[0].output = trial.result(matrix(rows, tokens), sums, bound);
    }

    /// Each of two rows chooses `count` columns, or so many blocks of `count` columns.
    void add_top_k_mask(Trial& trial, uint64_t width, uint64_t count, bool by_blocks) {
        constexpr uint64_t rows = 2;
        const uint64_t choices = by_blocks ? 12 : width;
        const Numbers open = reals(width * rows);
        const std::vector<int32_t> chosen = indices(count * rows, choices);
        const std::vector<int32_t> blocks = indices(count * choices, width);
        const std::vector<int32_t> always = indices(count * rows, width);
        Numbers scores = reals(choices * rows);
        std::ranges::replace_if(scores, [](double score) { return score < -0.5; }, -INFINITY);

        Numbers kept(open.size(), -INFINITY);
        for (size_t i = 0; i < chosen.size(); ++i) {
            const auto keep = [&](uint32_t column) {
                if (column < width) {
                    kept[i / count * width + column] = open[i / count * width + column];
                }
            };
            const auto choice = static_cast<uint32_t>(chosen[i]);
            keep(by_blocks ? always[i] : choice);
            if (by_blocks && choice < choices &&
                std::isfinite(scores[i / count * choices + choice])) {
                std::ranges::for_each(std::span(blocks).subspan(choice * count, count), keep);
            }
        }

        auto& params = trial.begin<TopKMaskOp>("a mask");
        params.mask = floats(trial, matrix(width, rows), open);
        params.chosen = raw(trial, Type::I32, matrix(count, rows), chosen);
        if (by_blocks) {
            params.scores = floats(trial, matrix(choices, rows), scores);
            params.blocks = raw(trial, Type::I32, matrix(count, choices), blocks);
            params.always = raw(trial, Type::I32, matrix(count, rows), always);
        }
        params.output = trial.result(matrix(width, rows), kept, 0);
    }

private:
    Random random_{1};
};
INSTANTIATE_TEST_SUITE_P(, NewerGgml, testing::ValuesIn(targets()),
                         testing::PrintToStringParamName());

TEST_P(NewerGgml, F8WeightsTakeAnyWidthAndAFewTokens) {
    expect_right([&](Trial& trial) {
        for (const int64_t columns : swept_widths) {
            for (const uint64_t tokens : {1, 2, 7, 9}) {
                add_f8_product(trial, columns, 7, tokens);
            }
        }
    });
}

TEST_P(NewerGgml, F8WeightsTakeAnyRowsAndManyTokens) {
    expect_right([&](Trial& trial) {
        for (const int64_t count : swept_counts) {
            add_f8_product(trial, 64 + count, 32 + count, 10 + count);
        }
    });
}

TEST_P(NewerGgml, AMaskKeepsAnyNumberOfChosenColumnsOrBlocks) {
    expect_right([&](Trial& trial) {
        for (size_t i = 0; i < std::size(swept_widths); ++i) {
            for (const bool by_blocks : {false, true}) {
                add_top_k_mask(trial, swept_widths[i], swept_counts[i % std::size(swept_counts)],
                               by_blocks);
            }
        }
    });
}

} // namespace
} // namespace hexloom::test::newer_ggml_cases
