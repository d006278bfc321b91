#include <algorithm>

#include "host/solve/solvers.h"

namespace hexloom {

Result<Solved<ResultPieces>> solve_result_pieces(const Op& op, const View& result) {
    constexpr uint64_t most_columns = 1024;
    constexpr uint32_t task_elements = 4096;
    for (const View& view : op.operands) {
        if (!is_float(view.type) && view.type != Type::I32) {
            return error("an operand is {}", info(view.type).name);
        }
    }
    const auto chunk = static_cast<uint32_t>(std::min(result.shape[0], most_columns));
    const uint64_t count = result.rows() * ceil_div(result.shape[0], chunk);
    if (count > max_extent) {
        return error("it has too many rows");
    }
    Solved<ResultPieces> solution{{.kernel = "pieces"}};
    solution.tiling.pieces = {
        .chunk = chunk,
        .count = static_cast<uint32_t>(count),
        .per_task = ceil_div(task_elements, std::max(chunk, short_row_columns)),
        .scratch = {.value = solution.scratch.take("row", chunk * sizeof(float)),
                    .operand = solution.scratch.take("operands", 2 * chunk * sizeof(float))}};
    solution.phases = {solution.tiling.pieces.tasks()};
    solution.split = {.columns = chunk < result.shape[0] ? chunk : 0};
    return solution;
}

} // namespace hexloom
