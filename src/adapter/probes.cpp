#include "adapter/probes.h"

#include "adapter/node.h"

namespace hexloom::ggml {
namespace {
namespace probe_table {

using Axes = std::array<int64_t, 4>;

// The CPU backend takes GELU from a table of F16, and rounds other ops' operands or sums to F16.
constexpr float in_halves = 0x1p-9F;
constexpr float summed_in_halves = 0x1p-7F;
constexpr float in_bytes = 0x1p-5F;

constexpr ProbeTensor f32(Axes shape, float low = -4, float high = 4) { return {shape, low, high}; }
constexpr ProbeTensor f16(Axes shape, float low = -4, float high = 4) {
    return {shape, low, high, GGML_TYPE_F16};
}
constexpr ProbeTensor i32(Axes shape, float end = 0) { return {shape, 0, end, GGML_TYPE_I32}; }
constexpr ProbeTensor q8_0(Axes shape) { return {.shape = shape, .type = GGML_TYPE_Q8_0}; }
/// Of one magnitude or zero, so that quantising them loses nothing.
constexpr ProbeTensor ternary(Axes shape) { return {shape, -0.0625F, 0.0625F, GGML_TYPE_F32, 2}; }

constexpr ProbeTensor rows = f32({13, 5, 2, 2});
constexpr ProbeTensor wide_range = f32({257}, -16, 16);
constexpr ProbeTensor positive = f32({13, 5, 2, 2}, 0.25F, 8.25F);
constexpr ProbeTensor series = f32({16, 2, 6}, -1, 1); // two heads; two sequences of three tokens
constexpr ProbeTensor decays = f32({16, 2, 6}, 0.5F, 1);
constexpr ProbeTensor states = f32({512, 2}, -1, 1);
constexpr ProbeTensor series_and_states = f32({32, 38});

template <int Param, int32_t... Values> bool is_among(const ggml_tensor& node) {
    return ((node.op_params[Param] == Values) || ...);
}
template <int Param> bool sets(const ggml_tensor& node) { return node.op_params[Param] != 0; }
template <int Source> bool reads(const ggml_tensor& node) { return node.src[Source] != nullptr; }
template <bool (*Test)(const ggml_tensor&)> bool unless(const ggml_tensor& node) {
    return !Test(node);
}

bool is_tabled(const ggml_tensor& node) {
    const std::string_view name = ggml_op_desc(&node);
    return (name.starts_with("GELU") || name.starts_with("GEGLU")) && !name.ends_with("ERF");
}
bool is_xielu(const ggml_tensor& node) { return std::string_view(ggml_op_desc(&node)) == "XIELU"; }
bool is_plain_unary(const ggml_tensor& node) { return !is_tabled(node) && !is_xielu(node); }
bool reads_reals(const ggml_tensor& node) {
    return is_real(type_of(node.src[0]->type).value_or(Type::I8));
}
bool has_quantised_keys(const ggml_tensor& node) {
    return info(type_of(node.src[1]->type).value_or(Type::I8)).quantised();
}
bool has_uneven_windows(const ggml_tensor& node) {
    return node.op_params[1] != node.op_params[2] || node.op_params[3] != 0;
}
bool has_gate_for_each_column(const ggml_tensor& node) { return node.src[3]->ne[0] > 1; }

constexpr Probe of_one(std::string_view op, ProbeTensor source, ProbeWord first = {},
                       ProbeWord second = {}) {
    return {op, f32(source.shape), {source}, {first, second}};
}

constexpr Probe of_two(std::string_view op) {
    return {op, rows, {rows, f32({13, 1, 2}, 0.25F, 8.25F)}};
}

constexpr Probe concatenated(int32_t axis, bool (*applies)(const ggml_tensor&)) {
    Probe probe{
        "CONCAT", f32({3, 3, 3, 3}), {f32({3, 3, 3, 3}), f32({3, 3, 3, 3})}, {axis}, {applies}};
    probe.sources[0].shape[axis] = 2;
    probe.sources[1].shape[axis] = 1;
    return probe;
}

/// With YaRN and frequency factors. Modes with sections have four positions for each token.
constexpr Probe rotated(std::string_view op, int32_t dimensions, bool sections, int32_t first,
                        bool (*applies)(const ggml_tensor&)) {
    const int32_t part = sections ? 1 : 0;
    return {op,
            f32({32, 2, 3}),
            {f32({32, 2, 3}), i32({sections ? 12 : 3}, 13), f32({16}, 1, 2)},
            {0, dimensions, 0, 0, 512, 100.0F, 0.5F, 0.75F, 1.25F, 32.0F, 1.0F, 5 * part, 4 * part,
             3 * part, 0, first},
            {.applies = applies, .mode = 2}};
}

constexpr auto has_one_position = is_among<2, GGML_ROPE_TYPE_NORMAL, GGML_ROPE_TYPE_NEOX>;
constexpr auto has_sections = is_among<2, GGML_ROPE_TYPE_MROPE, GGML_ROPE_TYPE_IMROPE>;
constexpr auto is_for_images = is_among<2, GGML_ROPE_TYPE_VISION>;
bool skips_columns(const ggml_tensor& node) { return has_one_position(node) && sets<15>(node); }

/// Four heads on two KV heads.
constexpr Probe attending(ProbeTensor cache, ProbeTensor sinks, float max_bias, float softcap,
                          bool (*applies)(const ggml_tensor&)) {
    return {"FLASH_ATTN_EXT",
            f32({32, 4, 3}),
            {f32({32, 3, 4}, -0.5F, 0.5F), cache, cache, f16({8, 3}, -2, 0), sinks},
            {0.25F, max_bias, softcap},
            {applies},
            cache.type == GGML_TYPE_F16 ? summed_in_halves : in_bytes};
}

constexpr Probe delta_net(int64_t gates, bool (*applies)(const ggml_tensor&)) {
    constexpr ProbeTensor keys = f32({16, 2, 3, 2}, -0.5F, 0.5F);
    return {"GATED_DELTA_NET",
            f32({64, 6 + 2 * 32}),
            {keys, keys, f32({16, 4, 3, 2}), f32({gates, 4, 3, 2}, -1, 0), f32({1, 4, 3, 2}, 0, 1),
             f32({16, 16, 4, 2})},
            {2},
            {applies}};
}

constexpr Probe scanning(int64_t gates, int32_t snapshots, bool (*applies)(const ggml_tensor&)) {
    constexpr ProbeTensor keys = f32({16, 2, 3, 2}, -1, 1);
    return {"SSM_SCAN",
            f32({48 + snapshots * 256}),
            {f32({16, 2, 4, 4}), f32({2, 4, 3, 2}), f32({4, 3, 2}, -2, 2), f32({gates, 4}, -1, 0),
             keys, keys, i32({2}, 4)},
            {snapshots},
            {applies}};
}

constexpr ProbeTensor halves = f16({32, 8, 2}, -2, 2);
constexpr ProbeTensor image = f32({7, 6, 3, 2});
constexpr ProbeTensor volume = f32({5, 4, 3, 4});
constexpr ProbeTensor streams = f32({8, 4, 3});

// clang-format off
constexpr Probe table[] = {
    of_two("ADD"), of_two("SUB"), of_two("MUL"), of_two("DIV"),
    of_one("SQR", rows), of_one("SQRT", positive), of_one("LOG", positive),
    of_one("SIN", rows), of_one("COS", rows),
    of_one("SCALE", rows, 1.5F, -0.25F), of_one("CLAMP", rows, -1.0F, 2.5F),
    of_one("LEAKY_RELU", rows, 0.125F),
    of_one("NORM", rows, 0.5F), of_one("RMS_NORM", rows, 0.5F), of_one("L2_NORM", rows, 8.0F),
    of_one("GROUP_NORM", f32({3, 2, 5, 2}), 2, 0.5F),
    of_one("DIAG_MASK_INF", rows, 2), of_one("CUMSUM", rows),
    of_one("DUP", rows), of_one("FILL", rows, 1.5F),
    {"UNARY", wide_range, {wide_range}, {}, {is_plain_unary, 0}},
    {"UNARY", wide_range, {wide_range}, {}, {is_tabled, 0}, in_halves},
    {"UNARY", rows, {rows}, {0, 0.75F, 1.25F, 0.5F, -0.125F}, {is_xielu, 0}},
    {"GLU", rows, {rows, rows}, {0, 0, 1.5F, 2.5F}, {unless<is_tabled>, 0}},
    {"GLU", rows, {rows, rows}, {}, {is_tabled, 0}, in_halves},
    {"GLU", f32({32, 4}), {f32({64, 4})}, {0, 0, 1.5F, 2.5F}, {unless<reads<1>>, 0}, in_halves},
    {"GLU", f32({32, 4}), {f32({64, 4})}, {0, 1, 1.5F, 2.5F}, {sets<1>, 0}, in_halves},
    {"SOFT_MAX", f32({5, 4, 6}), {f32({5, 4, 6}), f32({5, 4})}, {0.5F}},
    {"SOFT_MAX", f32({5, 4, 6}), {f32({5, 4, 6}), f16({5, 4})}, {0.5F, 4.0F}, {sets<1>}},
    {"SOFT_MAX", f32({5, 4, 6}), {f32({5, 4, 6}), f32({5, 4}), f32({6})}, {0.5F}, {reads<2>}},
    rotated("ROPE", 24, false, 0, has_one_position), rotated("ROPE", 24, false, 4, skips_columns),
    rotated("ROPE", 24, true, 0, has_sections), rotated("ROPE", 16, true, 0, is_for_images),
    rotated("ROPE_BACK", 24, false, 0, has_one_position), rotated("ROPE_BACK", 24, false, 4, skips_columns),
    rotated("ROPE_BACK", 24, true, 0, has_sections), rotated("ROPE_BACK", 16, true, 0, is_for_images),
    {"TRI", f32({5, 5, 2}), {f32({5, 5, 2})}, {}, {.mode = 0}},
    {"DIAG", f32({5, 5, 2}), {f32({5, 1, 2})}},
    {"ADD_ID", f32({8, 2, 3}), {f32({8, 2, 3}), f32({8, 5}), i32({2, 3}, 5)}},
    {"GET_ROWS", f32({256, 3, 2}), {f32({256, 4, 2}), i32({3, 2}, 4)}, {}, {reads_reals, -1, true}},
    {"GET_ROWS", i32({8, 3}), {i32({8, 4}, 100), i32({3}, 4)}, {}, {unless<reads_reals>}},
    {"SET_ROWS", f16({8, 5, 2}), {f32({8, 3, 2}), {{3, 2}, 0, 5, GGML_TYPE_I64}, f16({8, 5, 2})}},

    {"MUL_MAT", f32({4, 3, 4}), {f32({256, 4, 2}), ternary({256, 3, 4})}, {}, {reads_reals, -1, true}, summed_in_halves},
    {"MUL_MAT_ID", f32({2, 2, 3}), {f32({256, 2, 4}), ternary({256, 2, 3}), i32({2, 3}, 4)}, {}, {reads_reals, -1, true}, summed_in_halves},
    {"OUT_PROD", f32({5, 4, 2}), {f32({5, 3, 2}), f32({4, 3, 2})}},
    {"CONV_TRANSPOSE_1D", f32({11, 2}), {f32({3, 2, 4}), f32({5, 4})}, {2, 0, 1}},
    {"CONV_TRANSPOSE_2D", f32({9, 6, 2}), {f16({3, 2, 2, 4}), f32({4, 3, 4})}, {2}},
    {"COL2IM_1D", f32({10, 3}), {f32({12, 5})}, {2, 3, 1}},
    attending(halves, {}, 0, 0, nullptr), attending(halves, f32({4}), 0, 0, reads<4>),
    attending(halves, {}, 4, 0, sets<1>), attending(halves, {}, 0, 0.5F, sets<2>),
    attending(q8_0({32, 8, 2}), {}, 0, 0, has_quantised_keys),

    {"ARANGE", f32({8}), {}, {1.5F, 5.5F, 0.5F}},
    {"CONT", f32({5, 13, 4}), {rows}},
    {"CPY", f16({5, 13, 4}), {rows, f16({5, 13, 4})}},
    concatenated(0, is_among<0, 0>), concatenated(1, is_among<0, 1>), concatenated(2, is_among<0, 2>), concatenated(3, is_among<0, 3>),
    {"SET", rows, {rows, f32({4, 3, 2})}, {52, 260, 520, 60, 0}},
    {"ACC", rows, {rows, f32({4, 3, 2})}, {52, 260, 520, 60, 0}},
    {"PAD_REFLECT_1D", f32({18, 5, 2, 2}), {rows}, {2, 3}},
    {"REPEAT", f32({6, 6, 2, 2}), {f32({3, 2, 1, 2})}},
    {"ROLL", f32({5, 4, 3, 3}), {f32({5, 4, 3, 3})}, {2, -1, 1, 2}},
    {"PAD", f32({6, 6, 3, 3}), {f32({3, 3, 2, 2})}, {1, 2, 2, 1, 0, 1, 1, 0}, {.mode = 8}},

    {"SUM", f32({1}), {rows}},
    {"SUM_ROWS", f32({1, 5, 2, 2}), {rows}},
    {"MEAN", f32({1, 5, 2, 2}), {rows}},
    {"ARGMAX", i32({5}), {f32({13, 5})}},
    {"ARGSORT", i32({13, 5}), {f32({13, 5})}, {}, {.mode = 0}},
    {"TOP_K", i32({1, 5}), {f32({13, 5})}}, // ggml promises no order among several

    {"SSM_CONV", f32({5, 4, 2}), {f32({7, 5, 2}), f32({4, 5})}},
    delta_net(1, unless<has_gate_for_each_column>), delta_net(16, has_gate_for_each_column),
    scanning(1, 2, unless<has_gate_for_each_column>), scanning(16, 1, has_gate_for_each_column),
    {"RWKV_WKV6", series_and_states, {series, series, series, f32({16, 2}), decays, states}},
    // The CPU backend's vector code for this one reads whole groups of 64 columns.
    {"RWKV_WKV7", f32({64, 66}), {f32({64, 1, 2}, -1, 1), f32({64, 1, 2}, 0.5F, 1), f32({64, 1, 2}, -1, 1), f32({64, 1, 2}, -1, 1),
                                  f32({64, 1, 2}, -0.25F, 0.25F), f32({64, 1, 2}, -0.25F, 0.25F), f32({4096}, -1, 1)}},
    {"GATED_LINEAR_ATTN", series_and_states, {series, series, series, decays, states}, {0.5F}},
    {"SOLVE_TRI", f32({3, 4, 2}), {f32({4, 4, 2}, 1, 2), f32({3, 4, 2})}},

    {"IM2COL", f32({18, 4, 4, 2}), {f32({3, 2, 3}), image}, {2, 1, 1, 0, 1, 2, 1}, {sets<6>}},
    {"IM2COL", f32({18, 4, 3}), {f32({3, 6}), f32({7, 6, 3})}, {2, 0, 2, 0, 2, 0, 0}, {unless<sets<6>>}},
    {"IM2COL_3D", f32({24, 3, 2, 8}), {f32({3, 2, 2, 2}), volume}, {2, 1, 1, 1, 0, 1, 1, 2, 1, 2}},
    {"CONV_2D", f32({4, 4, 2, 2}), {f32({3, 2, 3, 2}), image}, {2, 1, 1, 0, 1, 2}},
    {"CONV_3D", f32({3, 2, 4, 6}), {f32({3, 2, 2, 6}), volume}, {2, 1, 1, 1, 0, 1, 1, 2, 1, 2, 2, 3}},
    {"CONV_2D_DW", f32({4, 4, 3, 2}), {f32({3, 2, 1, 3}), image}, {2, 1, 1, 0, 1, 2}},
    {"POOL_1D", f32({4, 5}), {f32({12, 5})}, {0, 3, 3, 0}, {unless<has_uneven_windows>, 0}},
    {"POOL_1D", f32({7, 5}), {f32({13, 5})}, {0, 3, 2, 1}, {has_uneven_windows, 0}},
    {"POOL_2D", f32({4, 5, 3, 2}), {image}, {0, 3, 2, 2, 1, 1, 0}, {.mode = 0}},
    {"UPSCALE", f32({14, 4, 3, 2}), {image}, {}, {.mode = 0}},

    {"TIMESTEP_EMBEDDING", f32({8, 3}), {f32({3})}, {8, 100}},
    {"WIN_PART", f32({4, 3, 3, 6}), {f32({4, 5, 7})}, {2, 3, 3}},
    {"WIN_UNPART", f32({4, 5, 7}), {f32({4, 3, 3, 6})}, {3}},
    {"GET_REL_POS", f16({4, 3, 3}), {f16({4, 5})}},
    {"ADD_REL_POS", f32({9, 4, 2}), {f32({9, 4, 2}), f32({3, 2, 2, 2}), f32({3, 2, 2, 2})}},

    {"DSV4_HC_PRE", f32({8, 3}), {streams, f32({4, 3})}, {1.0F, 0}, {unless<sets<1>>}},
    {"DSV4_HC_PRE", f32({8, 3}), {streams, streams}, {0.5F, 1}, {sets<1>}},
    {"DSV4_HC_POST", streams, {f32({8, 3}), streams, f32({4, 3}), f32({4, 4, 3})}, {}, {reads<3>}},
    {"DSV4_HC_POST", streams, {f32({8, 3}), streams, f32({4, 3})}, {}, {unless<reads<3>>}},
    {"DSV4_HC_COMB", f32({4, 4, 3}), {f32({24, 3}), f32({3}, 0.25F, 1), f32({24}, -1, 1)}, {0.0625F, 2}},
    {"LIGHTNING_INDEXER", f32({8, 3}), {f32({32, 4, 3}, -1, 1), f32({32, 1, 8}, -1, 1), f32({4, 3}), f16({8, 3})}},
    {"TOP_K_MASK", f16({8, 3}), {f16({8, 3}), i32({2, 3}, 8)}, {}, {unless<reads<3>>}},
    {"TOP_K_MASK", f16({16, 3}), {f16({16, 3}), i32({2, 3}, 4), f32({4, 3}), i32({2, 4}, 16), i32({1, 3}, 16)}, {}, {reads<3>}},
};
// clang-format on

} // namespace probe_table
} // namespace

std::span<const Probe> probes() { return probe_table::table; }

} // namespace hexloom::ggml
