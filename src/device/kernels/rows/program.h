#pragma once

#include "device/kernels/rows/steps.h"

namespace hexloom::HEXLOOM_ISA {

/// Where a row program's results go.
class RowSink {
public:
    /// F32 memory that the last step may write itself, or null.
    virtual float* destination(const Position& /*at*/) { return nullptr; }
    /// Takes results that are not already in their destination. `row` counts through axes 1 to 3.
    virtual void put(uint32_t row, const Position& at, const float* values) = 0;

protected:
    ~RowSink() = default;
};

/// Runs pieces `first` to `first + count - 1` of a program.
void run_program(const Call& call, const RowProgram& program, const RowPieces& pieces,
                 uint32_t first, uint32_t count, RowSink& sink);

/// Runs the pieces of one task.
inline void run_program_task(const Call& call, const RowProgram& program, const RowPieces& pieces,
                             uint32_t task, RowSink& sink) {
    const auto [first, count] = block_of(task, pieces.per_task, pieces.count);
    run_program(call, program, pieces, first, count, sink);
}

/// Calls use(the first row, how many) for the runs along axis 1 among a task's rows.
template <class Use>
HEXLOOM_INLINE void each_run_of_rows(const RowProgram& program, const RowPieces& pieces,
                                     uint32_t task, const Use& use) {
    uint32_t row = task * pieces.per_task;
    const uint32_t end = row + smaller(pieces.per_task, program.rows() - row);
    while (row < end) {
        const Position at = position_of(row, program.shape, 0, program.shape[0]);
        const uint32_t count = smaller(end - row, program.shape[1] - at.index[1]);
        use(at, count);
        row += count;
    }
}

/// Follows an access's index, if it has one. False, and the batch fails, if that is out of range.
HEXLOOM_INLINE bool look_up(const Call& call, const RowAccess& access, const Tensor& tensor,
                            Position& at) {
    const Tensor index = call.tensor(access.index);
    if (!index) {
        return true;
    }
    const uint8_t* entry = at.row_in(index);
    const int64_t found =
        index.type() == Type::I64 ? read_as<int64_t>(entry) : read_as<int32_t>(entry);
    if (found < 0 || found >= tensor.shape(access.dimension)) {
        call.fail(Status::BadIndex);
        return false;
    }
    for (uint8_t axis = 1; axis < 4; ++axis) { // constant subscripts keep `at` in registers
        at.index[axis] = axis == access.dimension ? static_cast<uint32_t>(found) : at.index[axis];
    }
    return true;
}

/// The first byte of a position in a plain tensor.
HEXLOOM_INLINE uint8_t* address_of(const Tensor& tensor, const Position& at) {
    const uint32_t block = info(tensor.type()).block;
    return at.row_in(tensor) + (block == 1 ? at.column : at.column / block) * tensor.stride(0);
}

} // namespace hexloom::HEXLOOM_ISA
