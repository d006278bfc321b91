// The ops that are made for one kind of layer: recurrences, hyper-connections, and attention over
// chosen keys.

#include <algorithm>
#include <cmath>
#include <tuple>

#include "adapter/node.h"

namespace hexloom::ggml {
namespace {

void short_conv(Node& node) {
    node.become<ShortConvOp>() = ShortConvOp{
        .input = node.read(0), .weights = node.read(1), .output = node.write(node.result())};
}

/// ggml packs a layer's outputs and then its states into one tensor.
std::pair<Operand, Operand> write_packed(Node& node, const Shape& outputs, const Shape& states) {
    const View first = front_of(node.result(), outputs);
    View second = front_of(first, states);
    second.offset += first.bytes();
    return {node.write(first), node.write(second)};
}

/// There is no snapshot from before the first token.
Result<> write_results(Node& node, RecurrenceOp& params) {
    if (node.param(0) < 1) {
        return Error{"it asks for no snapshot"};
    }
    const Shape outputs = node.op.operands[params.value].shape;
    const auto& [rows, heads, tokens, sequences] = outputs;
    const Shape snapshots{node.op.operands[params.state].shape[0], rows * heads, sequences,
                          std::min<uint64_t>(node.param(0), tokens)};
    std::tie(params.output, params.snapshots) = write_packed(node, outputs, snapshots);
    return Done{};
}

Result<> delta_net(Node& node) {
    auto& params = node.become<RecurrenceOp>();
    params.delta_rule = true;
    params.query = node.read(0);
    params.key = node.read(1);
    params.value = node.read(2);
    params.gate = node.read(3);
    params.rate = node.read(4);
    params.state = node.read(5);
    params.scale = 1 / std::sqrt(static_cast<float>(node.source(2).shape[0]));
    return write_results(node, params);
}

Result<> scan(Node& node) {
    auto& params = node.become<RecurrenceOp>();
    params.state = node.read(0);
    params.value = node.read(1);
    params.rate = node.read(node.source(2).lifted());
    params.gate = node.read(3);
    params.key = node.read(4);
    params.query = node.read(5);
    params.state_index = node.read(node.source(6).lifted());
    return write_results(node, params);
}

/// `series` are the members for the first sources; the state is the next.
Result<> linear_attention(Node& node, std::initializer_list<Operand LinearAttentionOp::*> series) {
    const View state = node.source(static_cast<int>(series.size()));
    const Shape keys = node.source(0).shape;
    const uint64_t sequences = state.shape[1];
    const Shape shape{keys[0], keys[1], keys[2] / sequences, sequences};
    const std::optional<View> squares = state.reshaped({keys[0], keys[0], keys[1], sequences});
    auto& params = node.become<LinearAttentionOp>();
    int source = 0;
    for (Operand LinearAttentionOp::* member : series) {
        const auto view = node.source(source++).reshaped(
            member == &LinearAttentionOp::bonus ? Shape{keys[0], keys[1], 1, 1} : shape);
        if (!view || !squares) {
            return Error{"its operands' shapes do not match"};
        }
        params.*member = node.read(*view);
    }
    params.state = node.read(*squares);
    std::tie(params.output, params.next_state) = write_packed(node, shape, squares->shape);
    return Done{};
}

using L = LinearAttentionOp;

Result<> rwkv6(Node& node) {
    return linear_attention(node, {&L::key, &L::value, &L::query, &L::bonus, &L::decay});
}

Result<> rwkv7(Node& node) {
    return linear_attention(
        node, {&L::query, &L::decay, &L::key, &L::value, &L::removal, &L::replacement});
}

Result<> gated_linear(Node& node) {
    Result<> imported = linear_attention(node, {&L::key, &L::value, &L::query, &L::decay});
    node.op.as<L>().scale = node.param<float>(0);
    return imported;
}

void solve_tri(Node& node) {
    node.become<SolveTriOp>() = {
        .triangle = node.read(0), .right = node.read(1), .output = node.write(node.result())};
}

void become_weighted_sum(Node& node, const View& rows, const View& weights, const View& output) {
    node.become<WeightedSumOp>() = {
        .rows = node.read(rows), .weights = node.read(weights), .output = node.write(output)};
}

void merge_streams(Node& node) {
    const bool gated = node.param(1) != 0;
    const View weights = gated ? node.source(1) : node.source(1).lifted();
    become_weighted_sum(node, node.source(0), weights.permuted({0, 1, 3, 2}),
                        node.result().permuted({0, 2, 1, 3}));
    node.op.as<WeightedSumOp>().sigmoid = gated;
    node.op.as<WeightedSumOp>().scale = node.param<float>(0);
}

void spread_to_streams(Node& node) {
    if (node.has(3)) {
        become_weighted_sum(node, node.source(1), node.source(3).lifted().permuted({0, 2, 1, 3}),
                            node.result());
    }
    auto& steps =
        node.become_rows(node.source(0).permuted({0, 2, 1, 3}), node.result()).program.steps;
    steps.push({.op = StepOp::Mul, .operand = node.read(node.source(2).lifted())});
    steps.push(
        {.op = StepOp::Add, .operand = node.read(node.has(3) ? node.result() : node.source(1))});
}

/// The matrix's logits and bias follow two rows that are for other ops, and its scale is the third.
Result<> mixing_matrix(Node& node) {
    constexpr uint64_t side = sinkhorn_side;
    constexpr uint64_t columns = (2 + side) * side;
    const std::optional<View> output =
        node.result().reshaped({side * side, node.source(0).shape[1], 1, 1});
    if (!output || node.source(0).shape[0] != columns || node.source(2).shape[0] != columns ||
        node.source(1).shape[0] < 3 || node.param(1) < 1) {
        return error("it does not mix {} streams", side);
    }
    node.become<SinkhornOp>() = {
        .logits = node.read(part_along(node.source(0), 0, 2 * side, columns)),
        .scale = node.read(part_along(node.source(1), 0, 2, 3)),
        .bias = node.read(part_along(node.source(2), 0, 2 * side, columns)),
        .output = node.write(*output),
        .epsilon = node.param<float>(0),
        .rounds = node.param<uint32_t>(1)};
    return Done{};
}

void indexer(Node& node) {
    node.become<IndexerOp>() = {.query = node.read(0),
                                .key = node.read(1),
                                .weights = node.read(2),
                                .mask = node.read(3),
                                .output = node.write(node.result())};
}

void top_k_mask(Node& node) {
    node.become<TopKMaskOp>() = {.mask = node.read(0),
                                 .chosen = node.read(1),
                                 .scores = node.read(2),
                                 .blocks = node.read(3),
                                 .always = node.read(4),
                                 .output = node.write(node.result())};
}

constexpr Importer layer_table[] = {
    {"SSM_CONV", 2, 0, short_conv},
    {"GATED_DELTA_NET", 6, 1, delta_net},
    {"SSM_SCAN", 7, 1, scan},
    {"RWKV_WKV6", 6, 0, rwkv6},
    {"RWKV_WKV7", 7, 0, rwkv7},
    {"GATED_LINEAR_ATTN", 5, 1, gated_linear},
    {"SOLVE_TRI", 2, 0, solve_tri},
    {"DSV4_HC_PRE", 2, 2, merge_streams},
    {"DSV4_HC_POST", 4, 0, spread_to_streams},
    {"DSV4_HC_COMB", 3, 2, mixing_matrix},
    {"LIGHTNING_INDEXER", 4, 0, indexer},
    {"TOP_K_MASK", 5, 0, top_k_mask},
};

} // namespace

std::span<const Importer> layer_importers() { return layer_table; }

} // namespace hexloom::ggml
