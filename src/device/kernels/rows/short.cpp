// Row ops on rows so short that vectors must run across them: a mixture's weights, the gates of a
// recurrence, a transposed cache.

#include "device/exec/kernel.h"
#include "device/kernels/layout/tile.h"
#include "device/kernels/quant/convert.h"
#include "device/kernels/rows/program.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Moves `count` elements between `packed` and the rows that an index names.
template <class Element>
bool follow_index(const Tensor& tensor, const Tensor& index, const Position& at, uint32_t count,
                  uint8_t* packed, bool gathers) {
    uint8_t* plane = tensor.repeated_row(0, at.index[2], at.index[3]);
    const uint8_t* entry = at.row_in(index);
    const bool wide = index.type() == Type::I64;
    const size_t index_stride = index.stride(1);
    const size_t stride = tensor.stride(1);
    const uint32_t rows = tensor.shape(1);
    for (uint32_t i = 0; i < count; ++i, entry += index_stride, packed += sizeof(Element)) {
        const int64_t found = wide ? read_as<int64_t>(entry) : read_as<int32_t>(entry);
        if (found < 0 || found >= rows) {
            return false;
        }
        uint8_t* element = plane + static_cast<size_t>(found) * stride;
        write_as(gathers ? packed : element, read_as<Element>(gathers ? element : packed));
    }
    return true;
}

void run_short_rows(const Call& call, const RowsParams& params, uint32_t task) {
    const RowProgram& program = params.program;
    const Tensor sink = call.tensor(params.sink.tensor);
    const uint32_t width = program.shape[0];
    auto* values = call.scratch(params.pieces.scratch.value);
    auto* others = call.scratch(params.pieces.scratch.operand);
    each_run_of_rows(program, params.pieces, task, [&](const Position& at, uint32_t rows) {
        const auto read = [&](Operand operand, float* to) {
            const Tensor from = call.tensor(operand);
            const auto step = [&](int axis) {
                return from.shape(axis) > 1 ? from.stride(axis) : 0;
            };
            read_tile(from.type(), {at.row_in(from), step(0), step(1)}, to, width, width, rows);
        };
        read(program.source.tensor, values);
        for (const Step& step : program.steps) {
            if (is_binary(step.op)) {
                read(step.operand, others);
            }
            flat_step(step, values, others, width * rows, values);
        }
        copy_tile(sizeof(float), {values, sizeof(float), width * sizeof(float)},
                  {at.row_in(sink), sink.stride(0), sink.stride(1)}, width, rows);
    });
}

// Only the indexed side goes element by element.
void move_single_elements(const Call& call, const RowsParams& params, uint32_t task) {
    const RowProgram& program = params.program;
    const Tensor source = call.tensor(program.source.tensor);
    const Tensor sink = call.tensor(params.sink.tensor);
    const bool gathers = program.source.index != no_operand;
    const Tensor index = call.tensor(gathers ? program.source.index : params.sink.index);
    const Tensor& indexed = gathers ? source : sink;
    const uint32_t bytes = info(indexed.type()).bytes;
    const auto follow = bytes == 4 ? follow_index<uint32_t> : follow_index<uint16_t>;
    auto* floats = call.scratch(params.pieces.scratch.value);
    auto* packed = call.scratch<uint8_t>(params.pieces.scratch.operand);

    each_run_of_rows(program, params.pieces, task, [&](const Position& at, uint32_t count) {
        if (!gathers) {
            to_floats(source.type(), at.row_in(source), source.stride(1), count, floats);
            from_floats(sink.type(), floats, count, packed, bytes);
        }
        if (!follow(indexed, index, at, count, packed, gathers)) {
            call.fail(Status::BadIndex);
            return;
        }
        if (gathers) {
            to_floats(source.type(), packed, bytes, count, floats);
            from_floats(sink.type(), floats, count, at.row_in(sink), sink.stride(1));
        }
    });
}

} // namespace

template <> void kernel<RowsShortKernel>(Call& call) { each_task(call, run_short_rows); }
template <> void kernel<RowsSingleKernel>(Call& call) { each_task(call, move_single_elements); }

} // namespace hexloom::HEXLOOM_ISA
