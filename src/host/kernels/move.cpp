#include <algorithm>
#include <span>

#include "batch/plans/move.h"
#include "host/kernels/row_programs.h"

namespace hexloom {
namespace {

constexpr uint64_t task_bytes = 32768;
/// A transposition's tiles are squares of this side, which fit a first-level cache twice over.
constexpr uint64_t square_side = 64;
/// Whole blocks of any type.
constexpr uint32_t flat_elements = 2048;

/// Puts the axis along which the target is densest first; then that of the source, if it is
/// another.
void order_axes(const View& from, const View& to, const Shape& counts, MoveGrid& grid) {
    const auto density = [&](const View& view) {
        return [&](uint8_t axis) { return counts[axis] > 1 ? view.stride[axis] : UINT64_MAX; };
    };
    const std::span axes(grid.axes);
    std::ranges::sort(axes, {}, [&](uint8_t axis) { return std::pair(density(to)(axis), axis); });
    const auto densest = std::ranges::min_element(axes, {}, density(from));
    if (densest != axes.begin()) {
        std::rotate(axes.begin() + 1, densest, densest + 1);
    }
}

Result<> plan_flat(const View& from, const View& to, MoveGrid& grid) {
    const uint32_t block = std::max(info(from.type).block, info(to.type).block);
    if (from.type != to.type && (!can_be_read(from.type) || !can_be_written(to.type))) {
        return error("it cannot convert {} to {}", info(from.type).name, info(to.type).name);
    }
    if (from.shape[0] % block != 0 || to.shape[0] % block != 0) {
        return error("its rows end within quantised blocks");
    }
    if (to.elements() > max_extent) {
        return error("it reshapes more than {} elements", max_extent);
    }
    grid.tile[0] = flat_elements;
    grid.tiles = static_cast<uint32_t>(ceil_div(to.elements(), flat_elements));
    grid.tiles_per_task = 4;
    return Done{};
}

Result<> plan_part(const Op& op, const MoveOp& params, const MovePart& part, MoveGrid& grid) {
    const View& to = op.operands[part.to];
    const View& from = part.from != no_operand ? op.operands[part.from] : to;
    if (params.kind == MoveKind::Flat) {
        return plan_flat(from, to, grid);
    }
    const TypeInfo& format = info(to.type);
    if (from.type != to.type) {
        return error("its types differ");
    }
    if (format.quantised() && (params.kind == MoveKind::Pad || params.shift[0] != 0)) {
        return error("it cannot pad or shift {}", format.name);
    }
    for (size_t axis = 0; axis < 4; ++axis) {
        if (to.shape[axis] + std::abs(int64_t{params.shift[axis]}) > max_extent) {
            return error("it shifts too far");
        }
    }
    Shape counts = to.shape;
    counts[0] /= format.block;
    if (params.kind == MoveKind::Copy) {
        order_axes(from, to, counts, grid);
    }
    const uint64_t columns = counts[grid.axes[0]];
    const uint64_t rows = counts[grid.axes[1]];
    const bool turns = rows > 1 && from.stride[grid.axes[1]] < from.stride[grid.axes[0]];
    const uint64_t elements = task_bytes / format.bytes;
    const uint64_t width =
        std::min(columns, turns ? std::max(square_side, elements / rows) : elements);
    const uint64_t height = std::min(rows, ceil_div(elements, width));
    const uint64_t tiles = ceil_div(columns, width) * ceil_div(rows, height) *
                           counts[grid.axes[2]] * counts[grid.axes[3]];
    if (tiles > max_extent) {
        return error("it has too many rows");
    }
    grid.tile[0] = static_cast<uint32_t>(width);
    grid.tile[1] = static_cast<uint32_t>(height);
    grid.tiles = static_cast<uint32_t>(tiles);
    grid.tiles_per_task = static_cast<uint32_t>(ceil_div(elements, width * height + square_side));
    return Done{};
}

Result<Solved<MovePlan>> solve_move(const Op& op, const MoveOp& params,
                                    const Machine& /*machine*/) {
    Solved<MovePlan> solution;
    MovePlan& plan = solution.plan;
    for (size_t i = 0; i < params.part_count; ++i) {
        MoveGrid& grid = plan.grids[i];
        HEXLOOM_TRY(plan_part(op, params, params.parts[i], grid));
        if (params.ordered || solution.phases.empty()) {
            solution.phases.push_back(0);
        }
        solution.phases.back() += grid.tasks();
    }
    plan.floats = solution.scratch.take(
        "floats", params.kind == MoveKind::Flat ? flat_elements * sizeof(float) : 0);
    return solution;
}

void try_move(Trial& trial) {
    auto& move = trial.begin<MoveOp>("a transposition");
    const Known x = trial.random({70, 40, 1, 1});
    trial.view(x) = trial.view(x).permuted({1, 0, 2, 3});
    move.parts[0] = {
        x, trial.result({40, 70, 1, 1}, [&](const Shape& at) { return x(at[1], at[0]); }, 0)};
}

} // namespace

template <> Definition<MoveKernel> define() {
    return {"move", "Copies, transposes, joins, repeats, pads and rolls.", solve_move, on_vectors,
            try_move};
}

} // namespace hexloom
