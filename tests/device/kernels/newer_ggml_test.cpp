// The kernels that only ggml 1.1 asks for. Their ops are made here, so any ggml will do.

#include <algorithm>
#include <cmath>

#include "device/kernels/sweeps.h"
#include "targets/hexagon/host/trial.h"
#include "targets/targets.h"

namespace hexloom::test::newer_ggml_cases {
namespace {

using Numbers = std::vector<double>;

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
    View raw(npu::Trial& trial, Type type, const Shape& shape, const std::vector<Element>& all) {
        const View view = trial.input(type, shape, {});
        const auto* first = reinterpret_cast<const uint8_t*>(all.data());
        contents_.emplace_back(view.value, Bytes(first, first + all.size() * sizeof(Element)));
        return view;
    }

    void expect_right(const std::function<void(npu::Trial&)>& build) {
        Settings settings = GetParam().settings;
        settings.emplace("NHVX", "2");
        const Options options = options_from(settings);
        const std::unique_ptr<Device> device = GetParam().open != nullptr
                                                   ? GetParam().open(options)
                                                   : std::move(open_devices(options).at(0));
        Result<std::unique_ptr<Memory>> memory = device->allocate(2 << 20);
        ASSERT_TRUE(memory) << memory.error().message;
        Buffer buffer(std::move(*memory));
        npu::Trial trial(buffer);
        build(trial);
        const Result<Plan> plan = trial.plan(device->machine(0));
        ASSERT_TRUE(plan) << plan.error().message;
        for (const auto& [value, bytes] : contents_) {
            buffer.write(plan->graph.values[value].offset, bytes);
        }
        const Result<> right = trial.run(*device, *plan);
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

    void add_f8_product(npu::Trial& trial, uint64_t columns, uint64_t rows, uint64_t tokens) {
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
        const View left = raw(trial, Type::F8_E4M3, matrix(columns, rows), weights);
        const View right = trial.input(Type::F32, matrix(columns, tokens), x);
        const View output = trial.result("a product", matrix(rows, tokens), sums, bound);
        Op& op = trial.add(MatMulOp{});
        auto& matmul = op.as<MatMulOp>();
        matmul.parts[0].weight = op.add(left, Use::Read);
        matmul.activations.source.tensor = op.add(right, Use::Read);
        std::ranges::copy(right.shape, matmul.activations.shape);
        matmul.parts[0].output = op.add(output, Use::Write);
    }

    /// Each of two rows chooses `count` columns, or so many blocks of `count` columns.
    void add_top_k_mask(npu::Trial& trial, uint64_t width, uint64_t count, bool by_blocks) {
        constexpr uint64_t rows = 2;
        const uint64_t choices = by_blocks ? 12 : width;
        const Numbers open = reals(width * rows);
        const std::vector<int32_t> chosen = indices(count * rows, choices);
        const std::vector<int32_t> blocks = indices(count * choices, width);
        const std::vector<int32_t> always = indices(count * rows, width);
        Numbers scores = reals(choices * rows);
        std::ranges::replace_if(scores, [](double score) { return score < -0.5; }, -INFINITY);

        Numbers kept(open.size(), closed);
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

        const View masked = trial.input(Type::F32, matrix(width, rows), {});
        Op& op = trial.add(TopKMaskOp{});
        auto& params = op.as<TopKMaskOp>();
        params.mask = op.add(trial.input(Type::F32, masked.shape, open), Use::Read);
        params.chosen = op.add(raw(trial, Type::I32, matrix(count, rows), chosen), Use::Read);
        if (by_blocks) {
            params.scores =
                op.add(trial.input(Type::F32, matrix(choices, rows), scores), Use::Read);
            params.blocks =
                op.add(raw(trial, Type::I32, matrix(count, choices), blocks), Use::Read);
            params.always = op.add(raw(trial, Type::I32, matrix(count, rows), always), Use::Read);
        }
        params.output = op.add(masked, Use::Write);
        add_clamp(trial, masked, trial.result("a mask", masked.shape, kept, 0));
    }

private:
    /// A trial compares finite numbers only, so minus infinity is clamped to this.
    static constexpr float closed = -__FLT_MAX__;

    static void add_clamp(npu::Trial& trial, const View& from, const View& to) {
        Op& op = trial.add(RowsOp{});
        auto& params = op.as<RowsOp>();
        params.program.source.tensor = op.add(from, Use::Read);
        std::ranges::copy(from.shape, params.program.shape);
        params.program.steps.push({.op = StepOp::Clamp, .a = closed, .b = 2});
        params.sink.tensor = op.add(to, Use::Write);
    }

    Random random_{1};
    std::vector<std::pair<ValueId, Bytes>> contents_;
};
INSTANTIATE_TEST_SUITE_P(, NewerGgml, testing::ValuesIn(targets()),
                         testing::PrintToStringParamName());

TEST_P(NewerGgml, F8WeightsTakeAnyWidthAndAFewTokens) {
    expect_right([&](npu::Trial& trial) {
        for (const int64_t columns : swept_widths) {
            for (const uint64_t tokens : {1, 2, 7, 9}) {
                add_f8_product(trial, columns, 7, tokens);
            }
        }
    });
}

TEST_P(NewerGgml, F8WeightsTakeAnyRowsAndManyTokens) {
    expect_right([&](npu::Trial& trial) {
        for (const int64_t count : swept_counts) {
            add_f8_product(trial, 64 + count, 32 + count, 10 + count);
        }
    });
}

TEST_P(NewerGgml, AMaskKeepsAnyNumberOfChosenColumnsOrBlocks) {
    expect_right([&](npu::Trial& trial) {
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
