#pragma once

// The parts of a row program's solver that other ops need for their prologues and epilogues.

#include <algorithm>

#include "batch/plans/rows.h"
#include "host/kernels/define.h"

namespace hexloom {

/// Whether kernels convert a type to F32, and from it.
bool can_be_read(Type type);
bool can_be_written(Type type);

Result<> check_index(const Op& op, const RowAccess& access);
Result<> check_steps(const Op& op, std::span<const Step> steps);
Result<> check_program(const Op& op, const RowProgram& program);

/// Whether no other operands than these are in scaled halves.
bool has_halves_only_in(const Op& op, std::initializer_list<Operand> allowed);

/// Of a table that is read or written through an index, all but as many rows as the program has.
uint64_t bytes_not_named(const Op& op, const RowProgram& program, const RowAccess& access);

/// Cuts the rows into pieces of at most `widest` columns, a multiple of 256, unless a step needs
/// whole rows. Lays out their scratch.
RowPieces plan_program(const Op& op, const Machine& machine, uint32_t widest,
                       const RowProgram& program, ScratchLayout& scratch);

/// Smaller tasks, if a host's workers would be idle. Only for results that do not depend on tasks.
RowPieces spread_over_workers(RowPieces pieces, const Machine& machine);

/// The same for rows that go many at a time.
RowPieces plan_short_rows(const RowProgram& program, ScratchLayout& scratch);

/// A program of no steps, for a known answer.
inline RowProgram rows_of(const Known& source) {
    RowProgram program{.source = {source}};
    std::ranges::copy(source.shape, program.shape);
    return program;
}

inline RopeParams known_rope(uint32_t pairs, RopeMode mode = RopeMode::Normal) {
    return {.mode = mode,
            .pairs = pairs,
            .angle_ratio = 0.75F,
            .frequency_scale = 1,
            .ramp_length = 1,
            .magnitude = 1};
}

/// A known answer. `normed` heads have an RMS norm with weights, and turn as Qwen3's do.
RowsOp& try_rope(Trial& trial, const Shape& shape, bool normed = false, double tolerance = 1e-4);

} // namespace hexloom
