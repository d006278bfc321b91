#include <algorithm>

#include "host/kernels/hmx.h"
#include "host/solve/solvers.h"

namespace hexloom {
namespace {

/// Floats that a task gathers at a time: with their results, they fit a first-level cache.
constexpr uint64_t gathered_floats = 4096;
constexpr uint64_t most_expanded_floats = 1 << 18;
constexpr uint64_t most_taps = 1 << 20;
/// Blocks of places are whole vectors on any machine.
constexpr uint64_t least_places = 32;

Result<> check_window(const Op& op, const WindowOp& params) {
    for (const View& view : op.operands) {
        if (!is_float(view.type)) {
            return error("an operand is {}", info(view.type).name);
        }
    }
    if (params.kind != WindowKind::Columns && op.operands[params.output].type != Type::F32) {
        return error("it cannot write {}", info(op.operands[params.output].type).name);
    }
    uint64_t taps = 1;
    uint64_t places = params.images;
    for (const WindowAxis& axis : params.axes) {
        if (axis.step < 1 || axis.dilation < 1) {
            return error("a stride or a dilation is not positive");
        }
        const uint64_t reach = uint64_t{axis.places} * axis.step +
                               uint64_t{axis.taps} * axis.dilation +
                               std::abs(int64_t{axis.padding});
        taps *= axis.taps;
        places *= axis.places;
        if (reach > max_extent / 2 || taps > most_taps || places > max_extent) {
            return error("its window or its image is too large");
        }
    }
    return Done{};
}

uint32_t clamped(uint64_t wanted, uint64_t most) {
    return static_cast<uint32_t>(std::clamp<uint64_t>(wanted, 1, most));
}

void lay_out_window(const Op& op, const WindowOp& params, uint64_t floats,
                    Solved<WindowTiling>& solution) {
    WindowTiling& tiling = solution.tiling;
    const View& source = op.operands[params.source];
    const bool depthwise = params.kind == WindowKind::Depthwise;
    tiling.channels_last = depthwise && source.type == Type::F32 && source.stride[2] == 4 &&
                           op.operands[params.output].stride[2] == 4;
    // Im2col holds all taps at once, and writes rows of channels. The others hold one tap, and
    // write rows of places.
    const uint64_t held = params.kind == WindowKind::Columns ? params.taps() : 1;
    const uint64_t breadth = params.kind == WindowKind::Columns ? held * params.channels : 8;
    tiling.place_block = least_places * clamped(floats / breadth / least_places,
                                                ceil_div(params.places(), least_places));
    tiling.channel_block = clamped(
        tiling.channels_last ? floats / 16 : floats / tiling.place_block / held, params.channels);
    const uint64_t bytes =
        tiling.channels_last ? 0 : held * tiling.channel_block * tiling.place_block * sizeof(float);
    ScratchLayout& scratch = solution.scratch = {};
    tiling.patches = scratch.take("patches", bytes);
    tiling.results = scratch.take("results", bytes);
    tiling.filters = scratch.take(
        "filters", depthwise ? uint64_t{params.taps()} * tiling.channel_block * sizeof(float) : 0);
}

/// Vectors along places gather each tap by itself, a line of places at a time, and add the taps one
/// after another. That suits only small windows, many to a line.
bool pools_along_taps(const WindowOp& params) {
    const bool pools = params.kind == WindowKind::Max || params.kind == WindowKind::Mean ||
                       params.kind == WindowKind::MeanInside;
    const WindowAxis& across = params.axes[0];
    const bool gathers = across.step > 1 && across.taps >= 24;
    return pools && (gathers || params.taps() > 64 || across.places < 8);
}

void lay_out_pooling(const WindowOp& params, Solved<WindowTiling>& solution) {
    WindowTiling& tiling = solution.tiling;
    const uint64_t windows = 4 * gathered_floats / std::max(params.taps(), 32U);
    tiling.along_taps = true;
    tiling.place_block = clamped(windows, params.places());
    tiling.channel_block = clamped(windows / tiling.place_block, params.channels);
    tiling.patches = solution.scratch.take("pixels", pooled_run * sizeof(float));
}

bool needs_expanding(const View& weights) {
    return weights.type != Type::F32 || !weights.contiguous();
}

/// Small filters are expanded once, in the workspace. Others are in scratch, a block at a time.
bool expands_blocks(const View& weights) {
    return needs_expanding(weights) && weights.elements() > most_expanded_floats;
}

/// A task takes up to `filters` filters through `channels` channels at a time. Each such block is
/// expanded, or packed for the matrix unit, once for `panels` panels of places.
void lay_out_convolution(const WindowOp& params, const View& weights, uint64_t channels,
                         uint64_t filters, uint32_t panels, bool on_matrix_unit,
                         Solved<WindowTiling>& solution) {
    WindowTiling& tiling = solution.tiling;
    const uint64_t all = weights.shape[3];
    tiling.place_block = convolution_places * panels;
    tiling.channel_block = clamped(channels, params.channels);
    tiling.filter_block = clamped(ceil_div(all, ceil_div(all, filters)), all);
    const uint64_t depth = uint64_t{tiling.channel_block} * params.taps();
    ScratchLayout& scratch = solution.scratch = {};
    tiling.patches = scratch.take("panel", depth * convolution_places * sizeof(float));
    tiling.results =
        scratch.take("sums", uint64_t{tiling.filter_block} * tiling.place_block * sizeof(float));
    tiling.filters = scratch.take(
        "filters", expands_blocks(weights) ? tiling.filter_block * depth * sizeof(float) : 0);
    tiling.matrix =
        on_matrix_unit ? take_matrix_region(scratch, tiling.filter_block, depth) : MatrixPlan{};
    tiling.matrix.format = TileFormat::Halves;
}

/// The channels that the matrix unit sums at once, or zero. It rounds each such block by itself, so
/// the workers have no say.
uint64_t matrix_channels_for(const WindowOp& params, const View& weights, const Machine& machine) {
    if (!offers_matrix_unit(machine, machine.matmul) || !keeps_digits(weights) ||
        std::min<uint64_t>(weights.shape[3], params.places()) < matrix_side ||
        params.taps() > max_matrix_depth) {
        return 0;
    }
    for (const uint64_t depth : {max_matrix_depth, 256U}) {
        const uint64_t most = std::max<uint64_t>(depth / params.taps(), 1);
        const uint64_t channels = ceil_div(params.channels, ceil_div(params.channels, most));
        Solved<WindowTiling> trial;
        lay_out_convolution(params, weights, channels, matrix_side, 4, true, trial);
        if (trial.scratch.fits(with_most_workers(machine))) {
            return channels;
        }
    }
    return 0;
}

Solved<WindowTiling> solve_window(const Op& op, const WindowOp& params, const Machine& machine) {
    Solved<WindowTiling> solution;
    WindowTiling& tiling = solution.tiling;
    if (pools_along_taps(params)) {
        lay_out_pooling(params, solution);
        solution.kernel = "along-taps";
    } else {
        uint64_t floats = gathered_floats;
        do {
            lay_out_window(op, params, floats, solution);
        } while (!solution.scratch.fits(machine) && (floats /= 2) >= 256);
        solution.kernel = tiling.channels_last ? "channels-last" : "window";
    }
    solution.phases = {uint64_t{params.images} * ceil_div(params.places(), tiling.place_block) *
                       ceil_div(params.channels, tiling.channel_block)};
    if (params.kind == WindowKind::Depthwise) {
        solution.multiply_adds = op.operands[params.output].elements() * params.taps();
    }
    return solution;
}

Solved<WindowTiling> solve_convolution(const Op& op, const WindowOp& params,
                                       const Machine& machine) {
    Solved<WindowTiling> solution;
    WindowTiling& tiling = solution.tiling;
    const View& weights = op.operands[params.weights];
    const uint64_t filters = weights.shape[3];
    tiling.expand_weights = needs_expanding(weights) && !expands_blocks(weights);
    if (tiling.expand_weights) {
        solution.workspace_bytes = weights.elements() * sizeof(float);
        solution.phases.push_back(filters);
    }
    const uint64_t matrix_channels = matrix_channels_for(params, weights, machine);
    const bool on_matrix_unit = matrix_channels > 0;
    solution.kernel = on_matrix_unit ? "implicit-matrix" : "implicit-matmul";
    const auto tasks = [&] {
        return uint64_t{params.images} * ceil_div(params.places(), tiling.place_block) *
               ceil_div(filters, tiling.filter_block);
    };
    uint32_t panels = on_matrix_unit ? 16 : expands_blocks(weights) ? 4 : 1;
    for (uint64_t rows = 256;;) {
        lay_out_convolution(params, weights,
                            on_matrix_unit ? matrix_channels : rows / params.taps(), rows, panels,
                            on_matrix_unit, solution);
        const bool fits = solution.scratch.fits(machine);
        const bool few_tasks = tasks() < uint64_t{2} * machine.workers;
        if (on_matrix_unit ? panels > 4 && (!fits || few_tasks) : panels > 1 && few_tasks) {
            panels /= 2;
        } else if (fits || rows == (on_matrix_unit ? matrix_side : 16)) {
            break;
        } else {
            rows /= 2;
        }
    }
    solution.phases.push_back(tasks());
    solution.multiply_adds =
        op.operands[params.output].elements() * params.taps() * params.channels;
    return solution;
}

} // namespace

Result<Solved<WindowTiling>> solve_op(const Op& op, const WindowOp& params,
                                      const Machine& machine) {
    if (const Result<> fine = check_window(op, params); !fine) {
        return fine.error();
    }
    return (params.kind == WindowKind::Convolution ? solve_convolution : solve_window)(op, params,
                                                                                       machine);
}

Result<Solved<ResampleTiling>> solve_op(const Op& op, const ResampleOp& params,
                                        const Machine& /*machine*/) {
    Solved<ResampleTiling> solution;
    ResampleTiling& tiling = solution.tiling;
    solution.kernel = "resample";
    const View& source = op.operands[params.source];
    const View& output = op.operands[params.output];
    if (!is_float(source.type) || output.type != Type::F32 || !output.dense_rows()) {
        return error("it resizes floats into rows of f32 only");
    }
    // Beyond this, F32 cannot tell pixels apart.
    if (std::max(std::ranges::max(source.shape), std::ranges::max(output.shape)) > 1 << 24) {
        return error("its image is too large");
    }
    for (size_t axis = 0; axis < 2; ++axis) {
        const auto reach = static_cast<uint32_t>(2 * std::max(1.0F, 1 / params.scale[axis]));
        const uint32_t taps[] = {1, 2, 4, reach + 2};
        tiling.taps[axis] = taps[static_cast<size_t>(params.filter)];
    }
    const uint64_t table = tiling.taps[0] * output.shape[0] * sizeof(float);
    const uint64_t widest = std::max(source.shape[0], output.shape[0]);
    tiling.columns = solution.scratch.take("columns", table);
    tiling.weights = solution.scratch.take("weights", table);
    tiling.lines = solution.scratch.take("lines", (source.shape[0] + widest) * sizeof(float));
    tiling.task_rows = clamped(gathered_floats / (widest + 32), output.rows());
    solution.phases = {ceil_div(output.rows(), tiling.task_rows)};
    return solution;
}

} // namespace hexloom
