// Matmuls, the ops that are made of them, and attention.

#include <algorithm>
#include <cmath>

#include "adapter/node.h"

namespace hexloom::ggml {
namespace {

/// ggml's hint says that the weight is the orthonormal Hadamard matrix. Its CPU backend then does
/// not read it either.
bool is_hadamard_transform(const Node& node) {
    constexpr int32_t hint = 1;
    constexpr int64_t longest_run = 8192;
    const ggml_tensor& input = *node.tensor.src[1];
    const int64_t run = input.ne[0];
    return node.param(1) == hint && !node.has(2) && node.tensor.ne[0] == run &&
           run >= least_hadamard_run && run <= longest_run && (run & (run - 1)) == 0 &&
           is_float(node.source(1).type);
}

void matmul(Node& node) {
    if (is_hadamard_transform(node)) {
        const auto run = static_cast<float>(node.tensor.ne[0]);
        node.become_rows(node.source(1), node.result())
            .program.steps.push({.op = StepOp::Hadamard, .a = run, .b = 1 / std::sqrt(run)});
        return;
    }
    node.become_matmul(node.source(0), node.source(1), node.result());
    if (node.op.is<MatMulOp>()) {
        // ggml_prec's values rise as precision falls.
        constexpr int32_t half_precision = 20;
        constexpr int32_t eight_bits = 30;
        auto& params = node.op.as<MatMulOp>();
        params.exact_sums = node.param(0) != 0 && node.param(0) < half_precision;
        params.float_activations = node.param(3) != 0 && node.param(3) < eight_bits;
    }
}

/// One source of an outer product, transposed into F32 a band of its columns at a time.
class TransposedBands {
public:
    TransposedBands(Node& node, const View& source) : node_(node), source_(source) {
        constexpr uint64_t unit = 256; // whole blocks, and enough to pay for reading the other
        constexpr uint64_t most_bands = 32;
        const uint64_t columns = source.shape[0];
        const uint64_t wanted = std::max(band_floats / source.rows(), columns / most_bands);
        const bool in_place = source.type == Type::F32 && turned(source).contiguous();
        length = in_place ? columns : std::min(columns, align_up(std::max(wanted, unit), unit));
        const Shape band = {length, source.shape[1], source.shape[2], source.shape[3]};
        if (source.type != Type::F32) {
            floats_ = node.temporary(Type::F32, band);
        }
        if (!in_place) {
            packed_ = node.temporary(Type::F32, band);
        }
    }

    /// Call this before starting on the op that reads the result.
    View from(uint64_t first) {
        View band = source_;
        band.offset += first / info(band.type).block * band.stride[0];
        band.shape[0] = std::min(length, source_.shape[0] - first);
        if (floats_) {
            node_.become_rows(band, front_of(*floats_, band.shape));
            band = front_of(*floats_, band.shape);
        }
        if (!packed_) {
            return node_.packed(turned(band));
        }
        const View packed = front_of(*packed_, turned(band).shape);
        node_.become_copy(turned(band), packed);
        return packed;
    }

    uint64_t length;

private:
    static View turned(const View& view) { return view.permuted({1, 0, 2, 3}); }

    Node& node_;
    View source_;
    std::optional<View> floats_;
    std::optional<View> packed_;
};

/// A matmul of both sources, transposed.
void outer_product(Node& node) {
    const View result = node.result();
    if (node.source(0).elements() == 0) {
        node.become_zeros(result);
        return;
    }
    TransposedBands left(node, node.source(0));
    TransposedBands right(node, node.source(1));
    View weight;
    for (uint64_t column = 0; column < result.shape[0]; column += left.length) {
        for (uint64_t row = 0; row < result.shape[1]; row += right.length) {
            weight = row == 0 ? left.from(column) : weight;
            const View activations = right.from(row);
            const View columns = part_along(result, 0, column, column + weight.shape[1]);
            node.become_matmul(weight, activations,
                               part_along(columns, 1, row, row + activations.shape[1]));
        }
    }
}

/// How a transposed convolution is cut up: into a few images, or some lines of one, or some places
/// of its only line.
struct Bands {
    size_t axis;
    uint64_t overlap; ///< so many positions before a band reach its results too
    uint64_t length;  ///< along the axis, without those
    uint64_t images;
    uint64_t places; ///< the most that one has

    Bands(const View& filters, const View& image, uint64_t step)
        : axis(image.shape[1] > 1 ? 1 : 0), overlap((filters.shape[axis] - 1) / step) {
        constexpr uint64_t least_places = 256; // for which it pays to read the filters
        constexpr uint64_t most_bands = 1024;
        const uint64_t inputs = image.shape[2];
        const uint64_t wanted = std::max({band_floats / (inputs + filters.elements() / inputs),
                                          least_places, image.elements() / inputs / most_bands});
        const uint64_t line = axis == 1 ? image.shape[0] : 1;
        const uint64_t size = image.shape[axis];
        length = std::min(size, std::max(align_up(wanted, 32) / line, 8 * overlap + 1));
        images = std::clamp<uint64_t>(wanted / (line * size), 1, image.shape[3]);
        places = std::min(size, length + overlap) * line * images;
    }
};

/// A matmul gives every tap of every channel for each place, and those are then added up where they
/// overlap. They are several times as large as the result, so this goes band by band. `filters` is
/// [x, y, channels out, channels in], and `image` [x, y, channels in, images].
Result<> transposed_convolution(Node& node, const View& filters, const View& image,
                                const View& output) {
    if (node.param(0) < 1 || std::ranges::max(output.shape) > INT32_MAX / 2) {
        return Error{"its stride is not positive, or its image is too large"};
    }
    const auto step = node.param<uint32_t>(0);
    const uint64_t inputs = image.shape[2];
    const uint64_t taps = filters.elements() / inputs;
    const Bands bands(filters, image, step);
    const View by_tap = *node.packed(filters.permuted({3, 0, 1, 2})).reshaped({inputs, taps, 1, 1});
    const View by_place = node.temporary(image.type, {inputs, bands.places, 1, 1});
    const View columns = node.temporary(Type::F32, {bands.places, taps, 1, 1});
    const auto add_band = [&](const View& from, const View& to, uint64_t skipped) {
        const View turned = from.permuted({2, 0, 1, 3});
        const uint64_t places = from.elements() / inputs;
        node.become_copy(turned, front_of(by_place, turned.shape));
        node.become_matmul(front_of(by_place, {inputs, places, 1, 1}), by_tap,
                           front_of(columns, {places, taps, 1, 1}));
        node.next_op();
        auto& params = node.become<OverlapAddOp>() = {
            .columns =
                node.read(front_of(columns, {from.shape[0], from.shape[1], from.shape[3], taps})),
            .output = node.write(to),
            .taps = {static_cast<uint32_t>(filters.shape[0]),
                     static_cast<uint32_t>(filters.shape[1])},
            .step = step};
        params.padding[bands.axis] = static_cast<uint32_t>(skipped * step);
    };
    const size_t axis = bands.axis;
    for (uint64_t group = 0; group < image.shape[3]; group += bands.images) {
        const uint64_t group_end = std::min(group + bands.images, image.shape[3]);
        for (uint64_t first = 0; first < image.shape[axis]; first += bands.length) {
            const uint64_t before = std::min(first, bands.overlap);
            const uint64_t end = std::min(first + bands.length, image.shape[axis]);
            const uint64_t reach = end < image.shape[axis] ? end * step : output.shape[axis];
            add_band(part_along(part_along(image, 3, group, group_end), axis, first - before, end),
                     part_along(part_along(output, 3, group, group_end), axis, first * step, reach),
                     before);
        }
    }
    return Done{};
}

Result<> transposed_convolution_1d(Node& node) {
    if (node.param(1) != 0 || node.param(2) != 1) {
        return Error{"it has a padding or a dilation"};
    }
    const auto flat = [](const View& view) { return view.permuted({0, 3, 1, 2}); };
    return transposed_convolution(node, flat(node.source(0)), flat(node.source(1)),
                                  flat(node.result()));
}

Result<> transposed_convolution_2d(Node& node) {
    return transposed_convolution(node, node.source(0), node.source(1), node.result());
}

Result<> col2im(Node& node) {
    if (node.param(0) < 1 || node.param(1) < 1 || node.param(2) < 0 ||
        node.result().shape[0] + node.param(2) > INT32_MAX) {
        return Error{"its stride, channels or padding are out of range"};
    }
    node.become<OverlapAddOp>() = {
        .columns = node.read(node.source(0).permuted({1, 2, 3, 0})),
        .output = node.write(node.result().permuted({0, 2, 1, 3})),
        .taps = {static_cast<uint32_t>(node.source(0).shape[0] / node.param(1)), 1},
        .step = node.param<uint32_t>(0),
        .padding = {node.param<uint32_t>(2), 0}};
    return Done{};
}

void attention(Node& node) {
    auto& params = node.become<AttentionOp>();
    params.query = node.read(0);
    params.key = node.read(1);
    params.value = node.read(2);
    params.mask = node.read(3);
    params.sinks = node.read(4);
    params.output = node.write(node.result());
    params.scale = node.param<float>(0);
    params.max_bias = node.param<float>(1);
    params.softcap = node.param<float>(2);
}

constexpr Importer product_table[] = {
    {"MUL_MAT", 2, 4, matmul, true},
    {"MUL_MAT_ID", 3, 4, matmul, true},
    {"OUT_PROD", 2, 0, outer_product, true},
    {"CONV_TRANSPOSE_1D", 2, 3, transposed_convolution_1d},
    {"CONV_TRANSPOSE_2D", 2, 1, transposed_convolution_2d},
    {"COL2IM_1D", 1, 3, col2im},
    {"FLASH_ATTN_EXT", 5, 5, attention},
};

} // namespace

std::span<const Importer> product_importers() { return product_table; }

} // namespace hexloom::ggml
