// Properties of the solver over random shapes and machines, and of the plans that it leads to.

#include <algorithm>
#include <set>

#include "adapter/node.h"
#include "batch/plans/kernels.h"
#include "support/harness.h"

namespace hexloom::test::plan_test {
namespace {

constexpr ggml_type f32 = GGML_TYPE_F32;
constexpr ggml_type f16 = GGML_TYPE_F16;

/// As often small as large.
int64_t up_to(Random& random, int power) {
    return random.between(1, int64_t{1} << random.between(0, power));
}

Machine random_machine(Random& random) {
    return {.vector_bytes = random.one_of({16U, 32U, 64U, 128U}),
            .workers = static_cast<uint32_t>(up_to(random, 6)),
            .scratch_bytes = static_cast<uint64_t>(up_to(random, 8) * 65536),
            .dma = random.one_in(2)};
}

/// A node of shapes alone.
ggml_tensor* random_node(ggml_context* g, Random& random) {
    const auto tensor = [&](ggml_type type, const Dims& dims) {
        return ggml_new_tensor(g, type, static_cast<int>(dims.size()), dims.data());
    };
    const ggml_type type = random.one_of({f32, f16, GGML_TYPE_Q4_0, GGML_TYPE_Q6_K});
    const int64_t columns = align_up(up_to(random, 14), ggml_blck_size(type));
    const int64_t rows = up_to(random, 12);
    const int64_t tokens = up_to(random, 10);
    const int64_t planes = up_to(random, 3);
    const int64_t group = up_to(random, 2);
    ggml_tensor* x = tensor(f32, {columns, tokens, planes * group});
    switch (random.between(0, 5)) {
    case 0: return ggml_add(g, x, tensor(f32, {columns}));
    case 1: return ggml_rms_norm(g, x, 1e-6F);
    case 2: return ggml_get_rows(g, tensor(type, {columns, rows}), tensor(GGML_TYPE_I32, {tokens}));
    case 3: return ggml_mul_mat(g, tensor(type, {columns, rows, planes}), x);
    case 4:
        return ggml_mul_mat_id(g, tensor(type, {columns, rows, planes * group}),
                               tensor(f32, {columns, 1, tokens}),
                               tensor(GGML_TYPE_I32, {group, tokens}));
    default: {
        const int64_t width = align_up(up_to(random, 8), ggml_blck_size(type));
        ggml_tensor* cache = tensor(type, {width, rows, planes});
        return ggml_flash_attn_ext(g, tensor(f32, {width, tokens, planes * group}), cache, cache,
                                   nullptr, 1, 0, 0);
    }
    }
}

void add_regions(const RowScratch& row, std::vector<Region>& regions) {
    regions.insert(regions.end(), {row.stream, row.value, row.operand, row.angles});
}

/// The regions that the kernel will be told of.
std::vector<Region> regions_of(const Op& op, const Solution& solution) {
    std::vector<Region> regions;
    if (op.is<RowsOp>()) {
        add_regions(params_of<RowsOp, PiecesPlan>(solution)->pieces.scratch, regions);
    } else if (op.is<MatMulOp>()) {
        const auto& m = *params_of<MatMulOp, StripPlan>(solution);
        regions = {m.home == ActivationHome::Scratch ? m.prepared : Region{},
                   m.tokens,
                   m.sums,
                   m.stream,
                   m.retiled,
                   m.panel};
        add_regions(m.pieces.scratch, regions);
    } else if (const auto* a = params_of<AttentionOp, PrefillPlan>(solution)) {
        regions = {a->queries, a->outputs,  a->statistics, a->scores,
                   a->bias,    a->expanded, a->stream};
    } else {
        const auto& d = *params_of<AttentionOp, DecodePlan>(solution);
        regions = {d.queries, d.outputs, d.scores, d.bias, d.expanded, d.stream};
    }
    std::erase_if(regions, [](const Region& region) { return region.bytes == 0; });
    std::ranges::sort(regions, {}, &Region::offset);
    return regions;
}

/// Whether `count` tiles of `size`, end to end, cover `total` and none lies beyond it.
bool covers(uint64_t count, uint64_t size, uint64_t total) {
    return count * size >= total && (count - 1) * size < total;
}

bool tasks_cover(const RowProgram& program, const RowPieces& pieces, uint64_t tasks) {
    return pieces.count == program.rows() * ceil_div(program.shape[0], pieces.chunk) &&
           covers(tasks, pieces.per_task, pieces.count);
}

bool tasks_cover(const Op& op, const MatMulParams& m, const std::vector<uint64_t>& phases) {
    const View& output = op.operands[m.parts[0].output];
    const bool routed = m.experts != no_operand; // then a group's tokens are only a mean
    return (phases.size() == 1 || tasks_cover(m.activations, m.pieces, phases[0])) &&
           covers(m.column_tasks, m.task_columns, output.shape[0]) &&
           covers(m.token_blocks, m.token_block, m.group_tokens) &&
           (routed || uint64_t{m.groups} * m.group_tokens == output.rows()) &&
           phases.back() == uint64_t{m.groups} * m.token_blocks * m.column_tasks;
}

bool tasks_cover(const Op& op, const AttentionOp& meaning, const Solution& solution) {
    const uint64_t tasks = solution.phases[0];
    const View& query = op.operands[meaning.query];
    const Shape& keys = op.operands[meaning.key].shape;
    if (const auto* a = params_of<AttentionOp, PrefillPlan>(solution)) {
        return tasks % keys[2] == 0 &&
               covers(tasks / keys[2], a->query_block, query.rows() / keys[2]);
    }
    const auto& a = *params_of<AttentionOp, DecodePlan>(solution);
    const uint64_t teams = query.shape[1] * ceil_div(keys[2], a.heads_per_task);
    return tasks % teams == 0 && covers(tasks / teams, a.segment_keys, keys[1]);
}

bool tasks_cover(const Op& op, const Solution& solution) {
    if (const auto* rows = params_of<RowsOp, PiecesPlan>(solution)) {
        return tasks_cover(op.as<RowsOp>().program, rows->pieces, solution.phases[0]);
    }
    if (const auto* matmul = params_of<MatMulOp, StripPlan>(solution)) {
        return tasks_cover(op, *matmul, solution.phases);
    }
    return tasks_cover(op, op.as<AttentionOp>(), solution);
}

TEST(Solver, LaysOutAlignedDisjointRegionsWithinTheBudgetAndCoversTheOutput) {
    int spilled = 0;
    for (uint64_t seed = 0; seed < 20000; ++seed) {
        Random random(seed);
        const Machine machine = random_machine(random);
        const ggml_context_ptr context(ggml_init({8 * ggml_tensor_overhead(), nullptr, true}));
        const Op op = ggml::import_node(*random_node(context.get(), random))->front();
        const Result<Solution> solution = solve(op, machine);
        ASSERT_TRUE(solution) << seed << ": " << solution.error().message;
        uint64_t end = 0;
        for (const Region& region : regions_of(op, *solution)) {
            ASSERT_TRUE(region.offset % region_alignment == 0 && region.offset >= end) << seed;
            end = uint64_t{region.offset} + region.bytes;
        }
        ASSERT_LE(end, solution->scratch.bytes()) << seed;
        ASSERT_TRUE(tasks_cover(op, *solution)) << seed;
        // Only a budget too small for the least tiling spills. That is 64K for the rows of a norm.
        const bool fits = solution->scratch.bytes() * machine.workers <= machine.scratch_bytes;
        ASSERT_EQ(fits, solution->scratch.fits(machine)) << seed;
        ASSERT_TRUE(fits || machine.worker_scratch() < 262144) << seed;
        spilled += fits ? 0 : 1;
    }
    EXPECT_GT(spilled, 100);
}

TEST(Solver, RefusesInWordsThatNameTheOp) {
    const ggml_context_ptr context(ggml_init({8 * ggml_tensor_overhead(), nullptr, true}));
    ggml_tensor* x = ggml_new_tensor_2d(context.get(), f32, 1024, 1024);
    const Op op = ggml::import_node(*ggml_mul_mat(context.get(), x, x))->front();
    EXPECT_EQ(solve(op, {.matmul = Ceiling::Refuse}).error().message, "MUL_MAT: MM_SELECT is 0");
    EXPECT_EQ(solve(op, {.address_window = 1 << 20}).error().message,
              "MUL_MAT: a tensor of 4194304 bytes is larger than the address window");
    EXPECT_EQ(solve(op, {.max_buffer_bytes = 1 << 20}).error().message,
              "MUL_MAT: a tensor of 4194304 bytes is larger than a buffer of this device may be");
}

std::vector<uint64_t> addresses(const View& view) {
    std::vector<uint64_t> all(view.elements());
    for (uint64_t element = 0; element < all.size(); ++element) {
        for (uint64_t axis = 0, rest = element; axis < 4; rest /= view.shape[axis++]) {
            all[element] += rest % view.shape[axis] * view.stride[axis];
        }
    }
    return all;
}

TEST(View, IsReshapedExactlyIfStridesCanKeepEveryElementInPlace) {
    Random random(1);
    for (int round = 0; round < 3000; ++round) {
        View view{.type = Type::F32};
        Shape to{1, 1, 1, 1};
        for (int64_t factors = random.between(0, 5); factors > 0; --factors) {
            const uint64_t factor = random.between(2, 3);
            view.shape[random.between(0, 3)] *= factor;
            to[random.between(0, 3)] *= factor;
        }
        Shape padded = view.shape;
        padded[random.between(0, 3)] += random.between(0, 1);
        view.stride = contiguous_strides(Type::F32, padded);
        const int64_t axis = random.between(0, 3);
        std::swap(view.shape[axis], view.shape[3]);
        std::swap(view.stride[axis], view.stride[3]);
        // The only strides that could do are those of the first step along each axis.
        const std::vector<uint64_t> wanted = addresses(view);
        View only{.type = Type::F32, .shape = to};
        for (uint64_t i = 0, step = 1; i < 4; step *= to[i++]) {
            only.stride[i] = wanted[step % wanted.size()];
        }
        const std::optional<View> reshaped = view.reshaped(to);
        ASSERT_EQ(reshaped.has_value(), addresses(only) == wanted) << round;
        ASSERT_TRUE(!reshaped || addresses(*reshaped) == wanted) << round;
    }
}

TEST(View, IsNotReshapedThroughABlockOrToAnotherSize) {
    const Shape shape{64, 3, 1, 1};
    const View view{
        .type = Type::Q8_0, .shape = shape, .stride = contiguous_strides(Type::Q8_0, shape)};
    EXPECT_EQ(view.reshaped({32, 6, 1, 1})->stride[1], 34U);
    EXPECT_FALSE(view.reshaped({48, 4, 1, 1}));
    EXPECT_FALSE(view.reshaped({64, 2, 1, 1}));
}

ON_EVERY_TARGET(Plans);

// Each op adds to its output in place, so a tile that is missed or done twice shows.
TEST_P(Plans, ComputeEveryElementExactlyOnce) {
    for (uint64_t seed = 0; seed < (GetParam().emulated() ? 4 : 40); ++seed) {
        Random random(seed);
        const Settings machine{{"NHVX", text("{}", random.between(1, 9))},
                               {"VTCM_SIZE", text("{}K", 64 * up_to(random, 5))}};
        const ggml_type type = random.one_of({f32, f16, GGML_TYPE_Q4_0});
        const Dims dims{up_to(random, 9), up_to(random, 7), up_to(random, 1)};
        const Dims long_rows{up_to(random, 14), up_to(random, 3)};
        const auto build = [&](Builder& g) {
            ggml_tensor* product = ggml_mul_mat(g, g.weight(type, {32, dims[0]}, constant(1)),
                                                g.state(f32, {32, dims[1], dims[2]}, constant(1)));
            g.expand(ggml_add_inplace(g, g.state(f32, dims), product));
            g.expand(ggml_scale_bias_inplace(g, g.state(f32, long_rows), 1, 1));
        };
        EXPECT_EQ(count_fired(check(build, machine), "MUL_MAT_ADD"), 1U) << seed;
    }
}

void decoder_layers(Builder& g, int layers) {
    const auto linear = [&](ggml_tensor* x, int64_t rows) {
        return ggml_mul_mat(g, g.weight(GGML_TYPE_Q8_0, {x->ne[0], rows}, uniform(-0.1F, 0.1F)), x);
    };
    const auto norm = [&](ggml_tensor* x) {
        return ggml_mul(g, ggml_rms_norm(g, x, 1e-6F), g.weight(f32, {128}));
    };
    ggml_tensor* x = g.input({128, 1});
    ggml_tensor* position = g.indices({1}, constant(7));
    ggml_tensor* slot = g.input({1}, constant(7), GGML_TYPE_I64);
    ggml_tensor* mask = g.input({32, 1}, constant(0), f16);
    const auto rope = [&](ggml_tensor* flat) {
        return ggml_rope(g, ggml_reshape_2d(g, flat, 32, flat->ne[0] / 32), position, 32, 0);
    };
    const auto cached = [&](ggml_tensor* row) {
        ggml_tensor* cache = g.state(f16, {64, 32});
        g.expand(ggml_set_rows(g, cache, ggml_reshape_1d(g, row, 64), slot));
        return ggml_permute(g, ggml_reshape_3d(g, cache, 32, 2, 32), 0, 2, 1, 3);
    };
    for (int layer = 0; layer < layers; ++layer) {
        ggml_tensor* normal = norm(x);
        ggml_tensor* query = g.expand(rope(linear(normal, 128)));
        ggml_tensor* value = g.expand(linear(normal, 64));
        ggml_tensor* keys = cached(rope(linear(normal, 64)));
        ggml_tensor* attended = ggml_flash_attn_ext(g, ggml_permute(g, query, 0, 2, 1, 3), keys,
                                                    cached(value), mask, 0.18F, 0, 0);
        x = ggml_add(g, linear(ggml_reshape_1d(g, attended, 128), 128), x);
        normal = norm(x);
        ggml_tensor* gate = linear(normal, 256);
        x = ggml_add(g, linear(ggml_swiglu_split(g, gate, linear(normal, 256)), 128), x);
    }
    g.output(x);
}

TEST_P(Plans, OfADenseDecoderLayerHaveAtMostSixBarriersForOneToken) {
    for (const int layers : {1, 3}) {
        const Plan plan = check([&](Builder& g) { decoder_layers(g, layers); });
        EXPECT_LE(plan.stages, 6U * layers) << describe(plan);
    }
}

TEST_P(Plans, OfRepeatedLayersHoldTheirParametersOnce) {
    const auto distinct_params = [&](int layers) {
        const Plan plan = check([&](Builder& g) { decoder_layers(g, layers); });
        const uint8_t* batch = plan.batches.at(0).bytes.data();
        const auto header = read_as<BatchHeader>(batch);
        const uint8_t* commands = batch + sizeof header + header.tensors * sizeof(TensorDesc);
        std::set<uint32_t> places;
        for (size_t i = 0; i < header.commands; ++i) {
            places.insert(read_as<Command>(commands + i * sizeof(Command)).params_at);
        }
        return places.size();
    };
    EXPECT_EQ(distinct_params(3), distinct_params(2));
}

} // namespace
} // namespace hexloom::test::plan_test
