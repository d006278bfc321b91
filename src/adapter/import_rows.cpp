// The ggml ops that are row programs, and the reductions and sorts, which read their rows with one.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "adapter/node.h"

namespace hexloom::ggml {
namespace {

void one_step(Node& node, Step step) {
    node.become_rows(node.source(0), node.result()).program.steps.push(step);
}

/// Its numbers are the parameters from `First` on. In a UNARY node, the first names the function.
template <StepOp Kind, int First = 0> void unary(Node& node) {
    const auto number = [&](int i) { return node.param<float>(First + i); };
    one_step(node, {.op = Kind, .a = number(0), .b = number(1), .c = number(2), .d = number(3)});
}

template <StepOp Kind> void binary(Node& node) {
    one_step(node, {.op = Kind, .operand = node.read(1)});
}

template <StepOp Kind> void gated(Node& node) {
    View gate = node.source(0);
    View up = node.has(1) ? node.source(1) : gate;
    if (!node.has(1)) { // both are halves of one row
        up.shape[0] = gate.shape[0] /= 2;
        (node.param(1) != 0 ? gate : up).offset += gate.shape[0] * gate.stride[0];
    }
    auto& steps = node.become_rows(gate, node.result()).program.steps;
    if (!is_binary(Kind)) {
        steps.push({.op = Kind});
    }
    steps.push({.op = is_binary(Kind) ? Kind : StepOp::Mul,
                .operand = node.read(up),
                .a = node.param<float>(2),
                .b = node.param<float>(3)});
}

void softmax(Node& node) {
    one_step(node, {.op = StepOp::Softmax,
                    .operand = node.read(1),
                    .second = node.read(2),
                    .a = node.param<float>(0),
                    .b = node.param<float>(1)});
}

std::optional<RopeMode> rope_mode(int32_t mode) {
    switch (mode) {
    case GGML_ROPE_TYPE_NORMAL: return RopeMode::Normal;
    case GGML_ROPE_TYPE_NEOX: return RopeMode::Neox;
    case GGML_ROPE_TYPE_MROPE: return RopeMode::Sections;
    case GGML_ROPE_TYPE_IMROPE: return RopeMode::Interleaved;
    case GGML_ROPE_TYPE_VISION: return RopeMode::Vision;
    default: return std::nullopt;
    }
}

/// The pairs between which YaRN's ramp rises, rounded outwards.
std::array<float, 2> yarn_ramp(int dimensions, int context, float base, float fast, float slow) {
    // The pair that turns so many times over the context that the model was trained on.
    const auto pair_with = [&](float turns) {
        const float wavelength =
            static_cast<float>(context) / (turns * 2 * std::numbers::pi_v<float>);
        return static_cast<float>(dimensions) * std::log(wavelength) / (2 * std::log(base));
    };
    const float start = std::floor(pair_with(fast));
    const float end = std::ceil(pair_with(slow));
    const auto last = static_cast<float>(dimensions - 1);
    return {start < 0 ? 0 : start, last < end ? last : end};
}

Result<> rope(Node& node) {
    const std::optional<RopeMode> mode = rope_mode(node.param(2));
    if (!mode || node.param(3) != 0 || (*mode == RopeMode::Interleaved && dialect().is_ollama)) {
        return Error{"it has a mode that Hexloom does not know"};
    }
    const int32_t dimensions = node.param(1);
    const auto base = node.param<float>(5);
    const std::array ramp =
        yarn_ramp(dimensions, node.param(4), base, node.param<float>(9), node.param<float>(10));
    RopeParams rope{.mode = *mode,
                    .first = *mode == RopeMode::Vision ? 0 : node.param<uint32_t>(15),
                    .pairs = node.param<uint32_t>(1) / (*mode == RopeMode::Vision ? 1 : 2),
                    .angle_ratio = std::pow(base, -2.0F / static_cast<float>(dimensions)),
                    .frequency_scale = node.param<float>(6),
                    .extrapolation = node.param<float>(7),
                    .ramp_start = ramp[0],
                    .ramp_length = std::max(0.001F, ramp[1] - ramp[0]),
                    .magnitude = node.param<float>(8),
                    .direction = op_of(node.tensor) == "ROPE" ? 1.0F : -1.0F};
    std::copy_n(node.tensor.op_params + 11, 4, rope.sections);
    if (rope.extrapolation != 0) {
        rope.magnitude *= 1 + 0.1F * std::log(1 / rope.frequency_scale);
    }
    const bool no_sections = std::ranges::max(rope.sections) == 0;
    if (uint64_t{rope.first} + 2 * uint64_t{rope.pairs} > node.result().shape[0] ||
        (*mode > RopeMode::Neox && no_sections)) {
        return Error{"its dimensions or sections do not fit its rows"};
    }
    RowProgram& program = node.become_rows(node.source(0), node.result()).program;
    program.rope = rope;
    program.steps.push({.op = StepOp::Rope, .operand = node.read(1), .second = node.read(2)});
    return Done{};
}

/// Keeps the elements from diagonal `first` to diagonal `last`.
void band(Node& node, float first, float last) {
    one_step(node, {.op = StepOp::Band, .a = first, .b = last});
}

Result<> triangle(Node& node) {
    switch (node.param(0)) {
    case GGML_TRI_TYPE_UPPER_DIAG: band(node, 0, INFINITY); break;
    case GGML_TRI_TYPE_UPPER: band(node, 1, INFINITY); break;
    case GGML_TRI_TYPE_LOWER_DIAG: band(node, -INFINITY, 0); break;
    case GGML_TRI_TYPE_LOWER: band(node, -INFINITY, -1); break;
    default: return Error{"it has a mode that Hexloom does not know"};
    }
    return Done{};
}

void causal_mask(Node& node) {
    one_step(node, {.op = StepOp::Band,
                    .a = -INFINITY,
                    .b = static_cast<float>(node.param(0)),
                    .c = -INFINITY});
}

/// The source's one row repeats.
void diagonal(Node& node) { band(node, 0, 0); }

void add_row(Node& node) {
    one_step(node, {.op = StepOp::AddRow,
                    .operand = node.read(1),
                    .second = node.read(node.source(2).lifted())});
}

void get_rows(Node& node) {
    View from = node.source(0);
    View to = node.result();
    if (from.type == Type::I32 && to.type == Type::I32) { // nothing rounds an F32 that only moves
        from.type = to.type = Type::F32;
    }
    node.become_rows(from, to).program.source.index = node.read(node.source(1).lifted());
}

void set_rows(Node& node) {
    const View from = node.source(0);
    RowsOp& params = node.become_rows(from, node.result());
    std::ranges::copy(from.shape, params.program.shape);
    params.sink.index = node.read(node.source(1).lifted());
}

void read_rows(Node& node, RowProgram& program) {
    std::ranges::copy(node.source(0).shape, program.shape);
    program.source.tensor = node.read(0);
}

template <ReduceKind Kind> Result<> reduce(Node& node) {
    if (Kind == ReduceKind::Total && !node.source(0).dense_rows()) {
        return Error{"ggml does not define it for a transposed source"};
    }
    auto& params = node.become<ReduceOp>();
    params.kind = Kind;
    read_rows(node, params.program);
    params.output = node.write(Kind == ReduceKind::ArgMax ? node.result().lifted() : node.result());
    return Done{};
}

void sort(Node& node) {
    auto& params = node.become<SortOp>();
    read_rows(node, params.program);
    params.indices = node.write(node.result());
    params.keep = static_cast<uint32_t>(node.result().shape[0]);
    params.descending = op_of(node.tensor) == "TOP_K" || node.param(0) == GGML_SORT_ORDER_DESC;
}

constexpr Importer importers[] = {
    {"ADD", 2, 0, binary<StepOp::Add>},
    {"SUB", 2, 0, binary<StepOp::Sub>},
    {"MUL", 2, 0, binary<StepOp::Mul>},
    {"DIV", 2, 0, binary<StepOp::Div>},
    {"SQR", 1, 0, unary<StepOp::Sqr>},
    {"SQRT", 1, 0, unary<StepOp::Sqrt>},
    {"LOG", 1, 0, unary<StepOp::Log>},
    {"SIN", 1, 0, unary<StepOp::Sin>},
    {"COS", 1, 0, unary<StepOp::Cos>},
    {"SCALE", 1, 2, unary<StepOp::Scale>},
    {"CLAMP", 1, 2, unary<StepOp::Clamp>},
    {"LEAKY_RELU", 1, 1, unary<StepOp::LeakyRelu>},
    {"ABS", 1, 1, unary<StepOp::Abs, 1>},
    {"SGN", 1, 1, unary<StepOp::Sgn, 1>},
    {"NEG", 1, 1, unary<StepOp::Neg, 1>},
    {"STEP", 1, 1, unary<StepOp::Step, 1>},
    {"TANH", 1, 1, unary<StepOp::Tanh, 1>},
    {"RELU", 1, 1, unary<StepOp::Relu, 1>},
    {"SIGMOID", 1, 1, unary<StepOp::Sigmoid, 1>},
    {"GELU", 1, 1, unary<StepOp::Gelu, 1>},
    {"GELU_QUICK", 1, 1, unary<StepOp::GeluQuick, 1>},
    {"GELU_ERF", 1, 1, unary<StepOp::GeluErf, 1>},
    {"SILU", 1, 1, unary<StepOp::Silu, 1>},
    {"EXP", 1, 1, unary<StepOp::Exp, 1>},
    {"SOFTPLUS", 1, 1, unary<StepOp::Softplus, 1>},
    {"FLOOR", 1, 1, unary<StepOp::Floor, 1>},
    {"CEIL", 1, 1, unary<StepOp::Ceil, 1>},
    {"ROUND", 1, 1, unary<StepOp::Round, 1>},
    {"TRUNC", 1, 1, unary<StepOp::Trunc, 1>},
    {"EXPM1", 1, 1, unary<StepOp::Expm1, 1>},
    {"ELU", 1, 1, unary<StepOp::Elu, 1>},
    {"HARDSIGMOID", 1, 1, unary<StepOp::HardSigmoid, 1>},
    {"HARDSWISH", 1, 1, unary<StepOp::HardSwish, 1>},
    {"XIELU", 1, 5, unary<StepOp::Xielu, 1>},
    {"REGLU", 2, 4, gated<StepOp::Relu>},
    {"GEGLU", 2, 4, gated<StepOp::Gelu>},
    {"SWIGLU", 2, 4, gated<StepOp::Swiglu>},
    {"GEGLU_ERF", 2, 4, gated<StepOp::GeluErf>},
    {"GEGLU_QUICK", 2, 4, gated<StepOp::GeluQuick>},
    {"SWIGLU_OAI", 2, 4, gated<StepOp::SwigluOai>},
    {"SWIGLU_CLAMP", 2, 4, gated<StepOp::SwigluClamp>},
    {"NORM", 1, 1, unary<StepOp::Norm>},
    {"RMS_NORM", 1, 1, unary<StepOp::RmsNorm>},
    {"L2_NORM", 1, 1, unary<StepOp::L2Norm>},
    {"SOFT_MAX", 3, 2, softmax},
    {"ROPE", 3, 16, rope},
    {"ROPE_BACK", 3, 16, rope},
    {"TRI", 1, 1, triangle},
    {"DIAG_MASK_INF", 1, 1, causal_mask},
    {"DIAG", 1, 0, diagonal},
    {"ADD_ID", 3, 0, add_row},
    {"GET_ROWS", 2, 0, get_rows},
    {"SET_ROWS", 3, 0, set_rows},
    {"SUM", 1, 0, reduce<ReduceKind::Total>},
    {"SUM_ROWS", 1, 0, reduce<ReduceKind::Sum>},
    {"MEAN", 1, 0, reduce<ReduceKind::Mean>},
    {"CUMSUM", 1, 0, reduce<ReduceKind::RunningSum>},
    {"ARGMAX", 1, 0, reduce<ReduceKind::ArgMax>},
    {"ARGSORT", 1, 1, sort},
    {"TOP_K", 1, 0, sort},
};

} // namespace

std::span<const Importer> row_importers() { return importers; }

} // namespace hexloom::ggml
