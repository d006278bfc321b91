#include "device/kernels/rows/program.h"

#include "batch/weight_tiles.h"
#include "device/exec/kernel.h"
#include "device/exec/stream.h"
#include "device/kernels/quant/convert.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Reads what cannot be streamed: a row in a strip of tiles, or elements that are not neighbours.
void read_scattered(const Tensor& source, const CodebookEntry* codebook, Position at, float* to) {
    const Type type = source.type();
    const uint32_t row = at.index[1];
    if (source.tiled() && row < source.shape(1) / tile_rows * tile_rows) {
        at.index[1] = row - row % tile_rows;
        const uint8_t* tiles = at.row_in(source) + row_bytes(type, size_t{at.column}) * tile_rows;
        dequantise_tiled(type, tiles, tile_bytes(type), row % tile_rows, at.count, to, codebook);
    } else {
        to_floats(type, address_of(source, at), source.stride(0), at.count, to, codebook);
    }
}

/// Operands are read through the cache. Only a long run of one is worth a prefetch.
HEXLOOM_INLINE void prefetch_operands(const Call& call, const RowProgram& program,
                                      const Position& at) {
    if (has_line_prefetch || at.count < 8 * lanes) {
        return;
    }
    for (const Step& step : program.steps) {
        const bool has_row = is_binary(step.op) || step.op == StepOp::Softmax;
        const Tensor operand = has_row ? call.tensor(step.operand) : Tensor{};
        if (operand && operand.shape(0) == program.shape[0] && operand.dense_rows()) {
            prefetch_rows({address_of(operand, at), 1, row_bytes(operand.type(), at.count), 0});
        }
    }
}

class TensorSink final : public RowSink {
public:
    explicit TensorSink(const Call& call) : call_(call) {}

    float* destination(const Position& at) override {
        return direct_ ? reinterpret_cast<float*>(at.row_in(tensor_)) + at.column : nullptr;
    }

    void put(uint32_t /*row*/, const Position& at, const float* values) override {
        Position to = at;
        if (look_up(call_, access_, tensor_, to)) {
            from_floats(tensor_.type(), values, to.count, address_of(tensor_, to),
                        tensor_.stride(0));
            if (has_dma && writes_back_) {
                call_.platform().sync_cache(address_of(tensor_, to),
                                            row_bytes(tensor_.type(), to.count));
            }
        }
    }

private:
    const Call& call_;
    bool writes_back_ = call_.command().cache_use == CacheUse::WritesBack;
    const RowAccess& access_ = call_.params<RowsParams>().sink;
    Tensor tensor_ = call_.tensor(access_.tensor);
    bool direct_ =
        tensor_.type() == Type::F32 && tensor_.dense_rows() && access_.index == no_operand;
};

} // namespace

void run_program(const Call& call, const RowProgram& program, const RowPieces& pieces,
                 uint32_t first, uint32_t count, RowSink& sink) {
    const Tensor source = call.tensor(program.source.tensor);
    const Type type = source.type();
    const bool streamed = source.dense_rows() && !source.tiled();
    auto* work = call.scratch(pieces.scratch.value);
    uint32_t angles_token = UINT32_MAX;
    const float* angles = nullptr;
    PieceCursor ahead(program.shape, pieces.chunk, first);
    PieceCursor cursor = ahead;

    const auto piece_at = [&](uint32_t) HEXLOOM_LAMBDA {
        Position from = ahead.at;
        ahead.advance(program.shape, pieces.chunk);
        if (!streamed || !look_up(call, program.source, source, from)) {
            return Piece{};
        }
        return Piece{address_of(source, from), 1, row_bytes(type, from.count), 0};
    };
    const auto use = [&](uint32_t, const Piece& piece) HEXLOOM_LAMBDA {
        const Position& at = cursor.at;
        float* destination = sink.destination(at);
        // A lookup with no steps is converted straight into its result, which is never its table.
        const bool only_looks_up = program.steps.count == 0 && program.source.index != no_operand;
        float* converted = only_looks_up && destination != nullptr ? destination : work;
        const float* values = converted;
        if (piece.rows == 0) {
            Position from = at;
            if (!look_up(call, program.source, source, from)) {
                cursor.advance(program.shape, pieces.chunk);
                return;
            }
            read_scattered(source, call.codebook(source), from, converted);
        } else if (type == Type::F32) {
            values = reinterpret_cast<const float*>(piece.data);
        } else {
            to_floats(type, piece.data, source.stride(0), at.count, converted,
                      call.codebook(source));
        }
        prefetch_operands(call, program, at);
        for (const Step& step : program.steps) {
            float* out =
                destination != nullptr && &step == &program.steps.back() ? destination : work;
            if (step.op == StepOp::Rope) {
                if (angles_token != at.index[2]) {
                    angles_token = at.index[2];
                    angles = rope_angles(call, step, program.rope, angles_token, program.shape[2],
                                         call.scratch(pieces.scratch.angles));
                }
                rope_step(program.rope, angles, at.count, values, out);
            } else {
                run_step(call, step, at, program.shape[2], values, out,
                         call.scratch(pieces.scratch.operand));
            }
            values = out;
        }
        if (values != destination) {
            sink.put(cursor.row, at, values);
        }
        cursor.advance(program.shape, pieces.chunk);
    };
    stream(call, pieces.scratch.stream, count, piece_at, use);
}

template <> void kernel<RowsKernel>(Call& call) {
    const auto& params = call.params<RowsParams>();
    TensorSink sink(call);
    for (uint32_t task = 0; call.next(task);) {
        run_program_task(call, params.program, params.pieces, task, sink);
    }
}

} // namespace hexloom::HEXLOOM_ISA
