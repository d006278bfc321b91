#include "host/kernels/trial.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "host/kernels/terms.h"

namespace hexloom {
namespace {

/// Of zero, an infinity, or a number that a normal half holds exactly.
uint16_t exact_half(double value) {
    const auto word = std::bit_cast<uint32_t>(static_cast<float>(value));
    const uint32_t magnitude = std::isinf(value) ? 0x7C00
                               : value == 0      ? 0
                                                 : ((word & 0x7FFFFFFFU) >> 13) - (112U << 10);
    return static_cast<uint16_t>(magnitude | (word >> 16 & 0x8000U));
}

/// Of a finite half.
double value_of_half(uint16_t half) {
    const int exponent = half >> 10 & 31;
    const double size =
        std::ldexp((half & 1023) + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
    return half >> 15 != 0 ? -size : size;
}

/// The place of a number among scaled halves, in bytes.
size_t half_at(size_t token, size_t column, size_t columns) {
    return (token / 2 * columns + column) * sizeof(float) + token % 2 * sizeof(uint16_t);
}

/// The scale is the smallest power of two that brings the values below 128.
void write_q8_0(std::span<const double> values, uint8_t* to) {
    const double largest =
        std::abs(std::ranges::max(values, {}, [](double x) { return std::abs(x); }));
    const double scale = std::exp2(std::logb(std::max(largest, 0x1p-8)) - 6);
    write_as(to, exact_half(scale));
    for (size_t i = 0; i < values.size(); ++i) {
        write_as(to + 2 + i, static_cast<int8_t>(values[i] / scale));
    }
}

// Each of these gives block `number` of some random bytes its scales, and says what it stands for.

/// [F16 scale][16 bytes: values 0 to 15 in the low halves, 16 to 31 in the high]
void read_q4_0(size_t number, uint8_t* bytes, double* values) {
    constexpr double scales[] = {0x1p-6, -0x1p-7, 0};
    const double scale = scales[number % 7 % 3];
    write_as(bytes, exact_half(scale));
    for (size_t i = 0; i < 32; ++i) {
        values[i] = ((bytes[2 + i % 16] >> i / 16 * 4 & 15) - 8) * scale;
    }
}

/// [F16 scale][32 signed bytes]
void read_q8_0(size_t number, uint8_t* bytes, double* values) {
    const double scale = number % 3 == 0 ? -0x1p-10 : 0x1p-10;
    write_as(bytes, exact_half(scale));
    for (size_t i = 0; i < 32; ++i) {
        values[i] = static_cast<int8_t>(bytes[2 + i]) * scale;
    }
}

/// [F16 scale of scales][F16 scale of minimums][12 bytes: a 6-bit scale and minimum for each 32
/// values][128 bytes: each 32 hold 32 values in their low halves, and the next in their high]
void read_q4_k(size_t /*number*/, uint8_t* bytes, double* values) {
    write_as(bytes, exact_half(0x1p-12));
    write_as(bytes + 2, exact_half(0x1p-9));
    for (size_t i = 0; i < 256; ++i) {
        const uint8_t* packed = bytes + 4 + i / 32 % 4;
        const auto six_bits = [&](size_t which) {
            const int own = packed[4 * which];
            return i < 128 ? own & 63 : (own >> 6) * 16 + (packed[8] >> 4 * which & 15);
        };
        const int quant = bytes[16 + i / 64 * 32 + i % 32] >> i / 32 % 2 * 4 & 15;
        values[i] = quant * six_bits(0) * 0x1p-12 - six_bits(1) * 0x1p-9;
    }
}

/// [128 bytes of low four bits][64 of high two bits][a signed scale for each 16 values][F16 scale]
void read_q6_k(size_t /*number*/, uint8_t* bytes, double* values) {
    write_as(bytes + 208, exact_half(0x1p-14));
    for (size_t i = 0; i < 256; ++i) {
        const int low = bytes[i / 128 * 64 + i % 64] >> i % 128 / 64 * 4 & 15;
        const int high = bytes[128 + i / 128 * 32 + i % 32] >> i % 128 / 32 * 2 & 3;
        values[i] = (high * 16 + low - 32) * static_cast<int8_t>(bytes[192 + i / 16]) * 0x1p-14;
    }
}

} // namespace

Numbers tabulate(const Shape& shape, const Formula& formula) {
    Numbers numbers(View{.shape = shape}.elements());
    Shape at{};
    for (double& number : numbers) {
        number = formula(at);
        for (size_t axis = 0; axis < 4 && ++at[axis] == shape[axis]; ++axis) {
            at[axis] = 0;
        }
    }
    return numbers;
}

Operand Trial::place(Type type, const Shape& shape, Use use) {
    const View view = contiguous_view(type, shape, static_cast<ValueId>(graph.values.size()));
    graph.values.push_back({.bytes = view.bytes(), .offset = bytes.size()});
    bytes.resize(bytes.size() + align_up(view.bytes(), region_alignment));
    return graph.ops.back().add(view, use);
}

double Trial::draw(int range, double step) {
    return (static_cast<int>(random_() % (2 * range + 1)) - range) * step;
}

Known Trial::input(Type type, const Shape& shape, const Formula& formula) {
    Known known{place(type, shape, Use::Read), shape, tabulate(shape, formula)};
    uint8_t* to = data(known);
    for (size_t i = 0; i < known.values.size(); i += info(type).block, to += info(type).bytes) {
        switch (type) {
        case Type::Q8_0: write_q8_0({&known.values[i], info(type).block}, to); break;
        case Type::F16: write_as(to, exact_half(known.values[i])); break;
        case Type::BF16:
            write_as(to, static_cast<uint16_t>(
                             std::bit_cast<uint32_t>(static_cast<float>(known.values[i])) >> 16));
            break;
        case Type::I32: write_as(to, static_cast<int32_t>(known.values[i])); break;
        default: write_as(to, static_cast<float>(known.values[i])); break;
        }
    }
    return known;
}

Known Trial::random(const Shape& shape, Type type) {
    return input(type, shape, [&](const Shape&) { return draw(); });
}

Known Trial::weights(Type type, const Shape& shape) {
    if (is_float(type)) {
        return input(type, shape, [&](const Shape&) { return draw(7, 0x1p-6); });
    }
    Known known{place(type, shape, Use::Read), shape};
    view(known).tiled = true;
    known.values.resize(view(known).elements());
    std::generate_n(data(known), view(known).bytes(),
                    [&] { return static_cast<uint8_t>(random_() >> 8); });
    const auto read = type == Type::Q4_0   ? read_q4_0
                      : type == Type::Q8_0 ? read_q8_0
                      : type == Type::Q4_K ? read_q4_k
                                           : read_q6_k;
    const TypeInfo& format = info(type);
    for (size_t block = 0; block < known.values.size() / format.block; ++block) {
        read(block, data(known) + block * format.bytes, &known.values[block * format.block]);
    }
    return known;
}

Operand Trial::result(const Shape& shape, Numbers right, double tolerance, Type type) {
    const Operand operand = place(type, shape, Use::Write);
    std::memset(data(operand), 0xFF, view(operand).bytes());
    expected.push_back({graph.ops.size() - 1, view(operand), std::move(right), tolerance});
    return operand;
}

void Trial::keep_in_halves(Operand operand, uint64_t tokens) {
    const uint64_t columns = view(operand).elements() / tokens;
    const uint64_t panels = ceil_div(tokens, halves_panel_tokens);
    const Shape shapes[2] = {{columns, panels, 1, 1}, {panels * halves_panel_tokens, 1, 1, 1}};
    if (view(operand).use == Use::Write) {
        const HalvesFactors factors{place(Type::F32, shapes[0], Use::Write),
                                    place(Type::F32, shapes[1], Use::Write)};
        expected.back().view.factors = view(operand).factors = factors;
        return;
    }
    const auto power = [](const Shape& at) { return std::exp2(-real((at[0] + at[1]) % 3 + 3)); };
    const Known of_columns = input(Type::F32, shapes[0], power);
    const Known of_tokens = input(Type::F32, shapes[1], power);
    view(operand).factors = {of_columns, of_tokens};
    std::vector<float> floats(tokens * columns);
    std::memcpy(floats.data(), data(operand), floats.size() * sizeof(float));
    for (size_t i = 0; i < floats.size(); ++i) {
        const size_t token = i / columns;
        const double factor =
            of_columns(i % columns, token / halves_panel_tokens) * of_tokens(token);
        write_as(data(operand) + half_at(token, i % columns, columns),
                 exact_half(floats[i] / factor));
    }
}

double Trial::element(const Expected& result, size_t i, const uint8_t* copy) const {
    const View& own = result.view;
    const auto start = [&](const View& of) { return copy + graph.values[of.value].offset; };
    const auto float_in = [&](const View& of, size_t at) {
        return double{read_as<float>(start(of) + at * sizeof(float))};
    };
    if (!own.factors) {
        return own.type == Type::I32 ? read_as<int32_t>(start(own) + i * sizeof(int32_t))
                                     : float_in(own, i);
    }
    const std::vector<View>& views = graph.ops[result.op].operands;
    const size_t columns = own.shape[0];
    const size_t token = i / columns;
    const size_t panel = token / halves_panel_tokens;
    const View& tokens = views[own.factors.tokens];
    if (float_in(tokens, panel * halves_panel_tokens) == panel_in_floats) {
        return float_in(own, row_among_halves(token, own.rows()) * columns + i % columns);
    }
    return value_of_half(read_as<uint16_t>(start(own) + half_at(token, i % columns, columns))) *
           float_in(views[own.factors.columns], panel * columns + i % columns) *
           float_in(tokens, token);
}

} // namespace hexloom
