#include "host/runtime/output_head.h"

#include <algorithm>
#include <cstring>

#include "batch/weight_tiles.h"
#include "host/runtime/failure.h"

namespace hexloom {
namespace {

/// An operand of a head, and where it lies.
struct Placed {
    const View& view;
    const Buffer& buffer;
    uint64_t offset;

    Placed(const BoundGraph& head, Operand operand)
        : view(head.graph.ops[0].operands[operand]),
          buffer(*head.buffers[head.graph.values[view.value].buffer]),
          offset(head.graph.values[view.value].offset + view.offset) {}

    [[nodiscard]] uint8_t* data() const { return buffer.memory().data() + offset; }
    [[nodiscard]] bool holds_the_same(const Placed& other) const {
        return view.same_layout(other.view) &&
               std::memcmp(data(), other.data(), view.extent()) == 0;
    }
};

const MatMulOp& matmul_of(const DetachedHead& head) {
    return head.graph->graph.ops[0].as<MatMulOp>();
}
Placed weights_of(const DetachedHead& head) {
    return {*head.graph, matmul_of(head).parts[0].weight};
}
Placed output_of(const DetachedHead& head) {
    return {*head.graph, matmul_of(head).parts[0].output};
}
Placed input_of(const DetachedHead& head) {
    return {*head.graph, matmul_of(head).activations.source.tensor};
}

struct RowRange {
    uint64_t first;
    uint64_t count;
};

RowRange rows_of_rank(const DetachedHead& head, size_t rank, size_t ranks) {
    const uint64_t rows = weights_of(head).view.shape[1];
    const auto start = [&](size_t of) {
        return of == ranks ? rows : rows / tile_rows * of / ranks * tile_rows;
    };
    return {start(rank), start(rank + 1) - start(rank)};
}

void queue_rows(const DetachedHead& head, RowRange rows) {
    const auto import = [&] {
        BoundGraph bound = *head.graph;
        Op& op = bound.graph.ops[0];
        View& weights = op.operands[op.as<MatMulOp>().parts[0].weight];
        View& output = op.operands[op.as<MatMulOp>().parts[0].output];
        weights.offset += rows.first * weights.stride[1];
        output.offset += rows.first * output.stride[0];
        weights.shape[1] = output.shape[0] = rows.count;
        return Result(std::move(bound));
    };
    Hash key = head.key;
    key.add(rows.first);
    key.add(rows.count);
    Result<> queued = out_of_memory();
    attempt([&] { queued = head.stream->queue_graph(key, import); }); // destructors come here too
    if (!queued) {
        head.stream->device().queue->finish();
        head.graph->results.invalidate();
        head.stream->keep_failure(copy_of(queued.error()));
    }
}

/// False if a device has failed.
bool wait_for(std::span<const DetachedHead> heads) {
    for (const DetachedHead& head : heads) {
        head.stream->device().queue->finish();
    }
    return !heads[0].stream->has_failed();
}

void exchange_rows(std::span<const DetachedHead> heads) {
    const View& view = output_of(heads[0]).view;
    for (size_t rank = 0; rank < heads.size(); ++rank) {
        const RowRange rows = rows_of_rank(heads[rank], rank, heads.size());
        const uint8_t* from = output_of(heads[rank]).data();
        for (const DetachedHead& other : heads) {
            uint8_t* to = output_of(other).data();
            for (uint64_t token = 0; to != from && token < view.shape[1]; ++token) {
                const uint64_t at = token * view.stride[1] + rows.first * view.stride[0];
                std::memcpy(to + at, from + at, rows.count * view.stride[0]);
            }
        }
    }
}

} // namespace

void detach_head(BoundGraph& bound) {
    Graph& graph = bound.graph;
    if (!bound.may_share_head) {
        return;
    }
    Op& op = graph.ops.back();
    const MatMulOp& matmul = op.as<MatMulOp>();
    const View& weights = op.operands[matmul.parts[0].weight];
    const View& input = op.operands[matmul.activations.source.tensor];
    const View& output = op.operands[matmul.parts[0].output];
    if (matmul.experts != no_operand || !Matrices::of(weights) ||
        output.rows() != output.shape[1] || !input.contiguous() || !output.contiguous() ||
        graph.values[weights.value].is_private || graph.values[output.value].is_private ||
        graph.values[input.value].in_arena() || bound.consumed_sum == input.value) {
        return;
    }
    graph.values[input.value].is_private = false;
    auto head = std::make_shared<BoundGraph>();
    head->buffers = bound.buffers;
    head->graph.buffer_bytes = graph.buffer_bytes;
    const Value& result = graph.values[output.value];
    head->results = {
        .tensors = {{{bound.buffers[result.buffer]->memory().data() + result.offset, result.bytes},
                     false}},
        .has_output = true};
    for (View& view : op.operands) {
        head->graph.values.push_back(graph.values[view.value]);
        view.value = static_cast<ValueId>(head->graph.values.size() - 1);
    }
    head->graph.ops.push_back(std::move(op));
    graph.ops.pop_back();
    bound.head = std::move(head);
}

bool HeadRunner::have_same_weights(std::span<const DetachedHead> heads) {
    Hash key;
    for (const DetachedHead& head : heads) {
        if (!head.graph) {
            return false;
        }
        const Placed weights = weights_of(head);
        const uint64_t rows = weights.view.shape[1];
        if (!weights.buffer.is_tiled_as(weights.offset, weights.view) || rows % tile_rows != 0 ||
            rows < tile_rows * heads.size() ||
            matmul_of(head).exact_sums != matmul_of(heads[0]).exact_sums ||
            matmul_of(head).float_activations != matmul_of(heads[0]).float_activations) {
            return false;
        }
        for (const uint64_t word : {weights.buffer.epoch(), weights.offset, rows}) {
            key.add(word);
        }
    }
    if (key != compared_) {
        compared_ = key;
        same_ = std::ranges::all_of(heads.subspan(1), [&](const DetachedHead& head) {
            return weights_of(head).holds_the_same(weights_of(heads[0]));
        });
    }
    return same_;
}

void HeadRunner::run(std::span<const DetachedHead> heads) {
    const bool shared = have_same_weights(heads) && wait_for(heads) &&
                        std::ranges::all_of(heads.subspan(1), [&](const DetachedHead& head) {
                            return input_of(head).holds_the_same(input_of(heads[0]));
                        });
    for (size_t rank = 0; rank < heads.size(); ++rank) {
        if (const DetachedHead& head = heads[rank]; head.graph) {
            queue_rows(head,
                       shared ? rows_of_rank(head, rank, heads.size()) : rows_of_rank(head, 0, 1));
        }
    }
    if (shared && wait_for(heads)) {
        exchange_rows(heads);
    } else if (shared) {
        for (const DetachedHead& head : heads) {
            head.graph->results.invalidate();
        }
    }
}

} // namespace hexloom
