#include <algorithm>

#include "batch/matmul.h"
#include "host/runtime/stream.h"

namespace hexloom {
namespace {

bool is_weight(const Op& op, size_t operand) {
    return op.code == OpCode::MatMul && op.params.as<MatMulParams>().parts[0].weight == operand;
}

/// A lookup of rows reads tiles too, since an embedding often doubles as the output head.
bool reads_tiles(const Op& op, size_t operand) {
    if (op.code != OpCode::Rows) {
        return is_weight(op, operand);
    }
    const RowAccess& source = op.params.as<RowsParams>().program.source;
    return source.tensor == operand && source.index != no_operand;
}

} // namespace

void settle_layouts(BoundGraph& bound, bool tile_at_first_use) {
    // Calls visit(op, operand's position, its buffer, its offset there).
    const auto each_shared_view = [&](const auto& visit) {
        for (Op& op : bound.graph.ops) {
            for (size_t i = 0; i < op.operands.size(); ++i) {
                const Value& value = bound.graph.values[op.operands[i].value];
                if (!value.in_arena()) {
                    visit(op, i, *bound.buffers[value.buffer],
                          value.offset + op.operands[i].offset);
                }
            }
        }
    };
    each_shared_view([&](const Op& op, size_t i, Buffer&, uint64_t) {
        if (!reads_tiles(op, i)) {
            bound.may_be_tiled[op.operands[i].value] = false;
        }
    });
    each_shared_view([&](const Op& op, size_t i, Buffer& buffer, uint64_t offset) {
        const View& view = op.operands[i];
        if (tile_at_first_use && is_weight(op, i) && bound.may_be_tiled[view.value]) {
            if (const std::optional<Matrices> matrices = Matrices::of(view)) {
                buffer.tile(offset, *matrices);
            }
        }
    });
    each_shared_view([&](const Op& op, size_t i, Buffer& buffer, uint64_t offset) {
        if (!reads_tiles(op, i) || !buffer.is_tiled_as(offset, op.operands[i])) {
            buffer.keep_plain(offset, op.operands[i].extent());
        }
    });
    each_shared_view([&](Op& op, size_t i, const Buffer& buffer, uint64_t offset) {
        op.operands[i].tiled = buffer.is_tiled_as(offset, op.operands[i]);
    });
}

} // namespace hexloom
