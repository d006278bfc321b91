#include <algorithm>

#include "batch/plans/window.h"
#include "host/kernels/hmx.h"

namespace hexloom {
namespace {

/// Floats that a task gathers at a time: with their results, they fit a first-level cache.
constexpr uint64_t gathered_floats = 4096;
constexpr uint64_t most_expanded_floats = 1 << 18;
constexpr uint64_t most_taps = 1 << 20;
/// Blocks of places are whole vectors on any machine.
constexpr uint64_t least_places = 32;

uint32_t clamped(uint64_t wanted, uint64_t most) {
    return static_cast<uint32_t>(std::clamp<uint64_t>(wanted, 1, most));
}

void lay_out_window(const WindowOp& params, uint64_t floats, bool channels_last,
                    Solved<WindowPlan>& solution) {
    WindowPlan& plan = solution.plan;
    const bool depthwise = params.kind == WindowKind::Depthwise;
    // Im2col holds all taps at once, and writes rows of channels. The others hold one tap, and
    // write rows of places.
    const uint64_t held = params.kind == WindowKind::Columns ? params.taps() : 1;
    const uint64_t breadth = params.kind == WindowKind::Columns ? held * params.channels : 8;
    plan.place_block = least_places * clamped(floats / breadth / least_places,
                                              ceil_div(params.places(), least_places));
    plan.channel_block =
        clamped(channels_last ? floats / 16 : floats / plan.place_block / held, params.channels);
    const uint64_t bytes =
        channels_last ? 0 : held * plan.channel_block * plan.place_block * sizeof(float);
    ScratchLayout& scratch = solution.scratch = {};
    plan.patches = scratch.take("patches", bytes);
    plan.results = scratch.take("results", bytes);
    plan.filters = scratch.take(
        "filters", depthwise ? uint64_t{params.taps()} * plan.channel_block * sizeof(float) : 0);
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

void lay_out_pooling(const WindowOp& params, Solved<WindowPlan>& solution) {
    WindowPlan& plan = solution.plan;
    const uint64_t windows = 4 * gathered_floats / std::max(params.taps(), 32U);
    plan.place_block = clamped(windows, params.places());
    plan.channel_block = clamped(windows / plan.place_block, params.channels);
    plan.patches = solution.scratch.take("pixels", pooled_run * sizeof(float));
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
                         Solved<WindowPlan>& solution) {
    WindowPlan& plan = solution.plan;
    const uint64_t all = weights.shape[3];
    plan.place_block = convolution_places * panels;
    plan.channel_block = clamped(channels, params.channels);
    plan.filter_block = clamped(ceil_div(all, ceil_div(all, filters)), all);
    const uint64_t depth = uint64_t{plan.channel_block} * params.taps();
    ScratchLayout& scratch = solution.scratch = {};
    plan.patches = scratch.take("panel", depth * convolution_places * sizeof(float));
    plan.results =
        scratch.take("sums", uint64_t{plan.filter_block} * plan.place_block * sizeof(float));
    plan.filters = scratch.take(
        "filters", expands_blocks(weights) ? plan.filter_block * depth * sizeof(float) : 0);
    plan.matrix =
        on_matrix_unit ? take_matrix_region(scratch, plan.filter_block, depth) : MatrixPlan{};
    plan.matrix.format = TileFormat::Halves;
}

/// The channels that the matrix unit sums at once, or zero. It rounds each such block by itself, so
/// the workers have no say.
uint64_t matrix_channels_for(const WindowOp& params, const View& weights, const Machine& machine) {
    if (machine.matmul < Ceiling::Matrix || !keeps_digits(weights) ||
        std::min<uint64_t>(weights.shape[3], params.places()) < matrix_side ||
        params.taps() > max_matrix_depth) {
        return 0;
    }
    for (const uint64_t depth : {max_matrix_depth, 256U}) {
        const uint64_t most = std::max<uint64_t>(depth / params.taps(), 1);
        const uint64_t channels = ceil_div(params.channels, ceil_div(params.channels, most));
        Solved<WindowPlan> trial;
        lay_out_convolution(params, weights, channels, matrix_side, 4, true, trial);
        if (trial.scratch.fits(with_most_workers(machine))) {
            return channels;
        }
    }
    return 0;
}

/// What a vector runs along.
enum class Along : uint8_t { Places, Taps, Channels };

bool accepts(Along along, const Op& op, const WindowOp& params) {
    const View& source = op.operands[params.source];
    switch (along) {
    case Along::Places: return params.kind != WindowKind::Convolution;
    case Along::Taps: return pools_along_taps(params);
    default:
        return params.kind == WindowKind::Depthwise && source.type == Type::F32 &&
               source.stride[2] == sizeof(float) &&
               op.operands[params.output].stride[2] == sizeof(float);
    }
}

template <Along Vectors>
Result<Solved<WindowPlan>> solve_window(const Op& op, const WindowOp& params,
                                        const Machine& machine) {
    if (!accepts(Vectors, op, params)) {
        return declined();
    }
    Solved<WindowPlan> solution;
    const WindowPlan& plan = solution.plan;
    if (Vectors == Along::Taps) {
        lay_out_pooling(params, solution);
    } else {
        uint64_t floats = gathered_floats;
        do {
            lay_out_window(params, floats, Vectors == Along::Channels, solution);
        } while (!solution.scratch.fits(machine) && (floats /= 2) >= 256);
    }
    solution.phases = {uint64_t{params.images} * ceil_div(params.places(), plan.place_block) *
                       ceil_div(params.channels, plan.channel_block)};
    if (params.kind == WindowKind::Depthwise) {
        solution.multiply_adds = op.operands[params.output].elements() * params.taps();
    }
    return solution;
}

template <bool OnHmx>
Result<Solved<WindowPlan>> solve_convolution(const Op& op, const WindowOp& params,
                                             const Machine& machine) {
    if (params.kind != WindowKind::Convolution) {
        return declined();
    }
    Solved<WindowPlan> solution;
    WindowPlan& plan = solution.plan;
    const View& weights = op.operands[params.weights];
    const uint64_t filters = weights.shape[3];
    plan.expand_weights = needs_expanding(weights) && !expands_blocks(weights) ? 1 : 0;
    if (plan.expand_weights != 0) {
        solution.workspace_bytes = weights.elements() * sizeof(float);
        solution.phases.push_back(filters);
    }
    const uint64_t matrix_channels = OnHmx ? matrix_channels_for(params, weights, machine) : 0;
    if (OnHmx && matrix_channels == 0) {
        return declined();
    }
    const auto tasks = [&] {
        return uint64_t{params.images} * ceil_div(params.places(), plan.place_block) *
               ceil_div(filters, plan.filter_block);
    };
    uint32_t panels = OnHmx ? 16 : expands_blocks(weights) ? 4 : 1;
    for (uint64_t rows = 256;;) {
        lay_out_convolution(params, weights, OnHmx ? matrix_channels : rows / params.taps(), rows,
                            panels, OnHmx, solution);
        const bool fits = solution.scratch.fits(machine);
        const bool few_tasks = tasks() < uint64_t{2} * machine.workers;
        if (OnHmx ? panels > 4 && (!fits || few_tasks) : panels > 1 && few_tasks) {
            panels /= 2;
        } else if (fits || rows == (OnHmx ? matrix_side : 16)) {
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

Result<Solved<ResamplePlan>> solve_resample(const Op& op, const ResampleOp& params,
                                            const Machine& /*machine*/) {
    Solved<ResamplePlan> solution;
    ResamplePlan& plan = solution.plan;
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
        plan.taps[axis] = taps[static_cast<size_t>(params.filter)];
    }
    const uint64_t table = plan.taps[0] * output.shape[0] * sizeof(float);
    const uint64_t widest = std::max(source.shape[0], output.shape[0]);
    plan.columns = solution.scratch.take("columns", table);
    plan.weights = solution.scratch.take("weights", table);
    plan.lines = solution.scratch.take("lines", (source.shape[0] + widest) * sizeof(float));
    plan.task_rows = clamped(gathered_floats / (widest + 32), output.rows());
    solution.phases = {ceil_div(output.rows(), plan.task_rows)};
    return solution;
}

/// Along places, each tap is first gathered into a line.
void price_gathered(const WindowParams& params, Terms& terms) {
    on_vectors(params, terms);
    terms.add("gather",
              real(params.places()) * params.taps() * params.channels * params.images /
                  vector_floats,
              {20});
}

/// Slides `Taps` by 2 taps over 11 by 6 places. Its pixels lie channel by channel, or else
/// together.
template <WindowKind Kind, uint32_t Taps, uint32_t Channels, uint32_t Filters = Channels,
          bool ChannelsLast = false>
void try_window(Trial& trial) {
    constexpr bool mixes = Kind == WindowKind::Convolution;
    auto& window = trial.begin<WindowOp>(mixes ? "a convolution" : "a sliding window");
    const auto laid_out = [](const Shape& at) {
        return ChannelsLast ? Shape{at[2], at[0], at[1], at[3]} : at;
    };
    const auto named = [](const Shape& at) {
        return ChannelsLast ? Shape{at[1], at[2], at[0], at[3]} : at;
    };
    const Known image = trial.random(laid_out({10 + Taps, 7, Channels, 1}));
    const Known weights = trial.weights(Type::F16, {Taps, 2, mixes ? Channels : 1, Filters});
    const auto sum = [&](const Shape& place) {
        const auto [x, y, filter, one] = named(place);
        double total = 0;
        for (uint64_t i = 0; i < uint64_t{Taps} * 2 * weights.shape[2]; ++i) {
            const Shape at =
                laid_out({x + i % Taps, y + i / Taps % 2, mixes ? i / Taps / 2 : filter, 0});
            total += image(at[0], at[1], at[2]) *
                     (Kind == WindowKind::Mean ? 0.5 / Taps
                                               : weights.row(0, filter * weights.shape[2])[i]);
        }
        return total;
    };
    window = {.kind = Kind,
              .source = image,
              .weights = weights,
              .output = trial.result(laid_out({11, 6, Filters, 1}), sum,
                                     Filters >= matrix_side ? hmx_tolerance : 1e-4),
              .channels = Channels,
              .images = 1,
              .axes = {{Taps, 11}, {2, 6}}};
    for (const Operand operand : {window.source, window.output}) {
        trial.view(operand) = trial.view(operand).permuted(named({0, 1, 2, 3}));
    }
}

/// Between a ramp's ends, linear interpolation gives the same ramp.
void try_resample(Trial& trial) {
    auto& resample = trial.begin<ResampleOp>("resizing");
    resample = {.filter = Filter::Linear,
                .source = trial.input(Type::F32, {20, 3, 1, 1},
                                      [](const Shape& at) { return real(at[0] + 2 * at[1]); }),
                .output = trial.result({39, 5, 1, 1},
                                       [](const Shape& at) { return real(at[0] + 2 * at[1]) / 2; }),
                .scale = {2, 2, 1, 1}};
}

} // namespace

Result<> check_op(const Op& op, const WindowOp& params, const Machine& /*machine*/) {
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

template <> Definition<WindowKernel> define() {
    return {"window", "Im2col, pooling and depthwise convolution, along places.",
            solve_window<Along::Places>, price_gathered, try_window<WindowKind::Depthwise, 3, 4>};
}

template <> Definition<WindowTapsKernel> define() {
    return {"window-taps", "Pooling of large or few windows.", solve_window<Along::Taps>,
            on_vectors, try_window<WindowKind::Mean, 40, 2>};
}

template <> Definition<WindowChannelsKernel> define() {
    return {"window-channels", "Depthwise convolution where channels are neighbours.",
            solve_window<Along::Channels>, on_vectors,
            try_window<WindowKind::Depthwise, 3, 20, 20, true>};
}

template <> Definition<ConvolutionKernel> define() {
    return {"convolution", "A convolution as a product, with no im2col in memory.",
            solve_convolution<false>, on_vectors, try_window<WindowKind::Convolution, 3, 4, 6>};
}

template <> Definition<ConvolutionHmxKernel> define() {
    return {"convolution-hmx", "That product on HMX.", solve_convolution<true>, on_hmx,
            try_window<WindowKind::Convolution, 3, 12, 40>};
}

template <> Definition<ResampleKernel> define() {
    return {"resample", "Resizes images.", solve_resample, on_vectors, try_resample};
}

} // namespace hexloom
