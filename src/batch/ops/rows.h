#pragma once

// Most ops take a row, do something to it and put it somewhere. A row program says that once: a
// source, a list of steps on F32 values, and a sink. Fusing two such ops joins their lists. The
// same programs prepare a matmul's activations, and the same steps finish its results.

#include "batch/format.h"

namespace hexloom {

// clang-format off
enum class StepOp : uint8_t {
    // Of the value and an operand, which repeats along any dimension in which it is smaller.
    Add, Sub, Mul, Div,
    Swiglu,      ///< Silu and Mul in one pass
    SwigluOai,   ///< a: alpha, b: limit
    SwigluClamp, ///< b: limit
    // Of the value alone.
    Silu, Gelu, GeluQuick, GeluErf, Relu, Sigmoid,
    Neg, Exp, Softplus, Tanh, Abs, Step, Ceil, Floor, Sgn, Sqr, Sqrt, Log, Sin, Cos,
    Round, Trunc, Expm1, Elu, HardSigmoid, HardSwish,
    Scale,     ///< value * a + b
    Clamp,     ///< from a to b
    LeakyRelu, ///< a: slope
    Xielu,     ///< a and b: factors below and above zero, c: slope, d: largest exponent
    // Of the value and its position.
    Band,   ///< c, unless column - row is from a to b
    AddRow, ///< adds the operand's row that `second`, an index, names
    // Of the whole row.
    RmsNorm, Norm, L2Norm, ///< a: epsilon
    SumNorm,               ///< divides by the sum, clamped from a to b
    Softmax,               ///< a: scale, b: largest ALiBi bias, operand: mask, second: sinks
    Rope,                  ///< operand: positions, second: frequency factors
    Hadamard,              ///< of each run of `a` columns, a power of two; b: scale
};
// clang-format on

constexpr bool is_arithmetic(StepOp op) { return op <= StepOp::Div; }
constexpr bool is_binary(StepOp op) { return op <= StepOp::SwigluClamp; }
constexpr bool needs_position(StepOp op) { return op >= StepOp::Band; }
constexpr bool needs_whole_row(StepOp op) { return op >= StepOp::RmsNorm; }

/// Two of the widest vectors.
inline constexpr uint32_t least_hadamard_run = 64;

/// As a step's operand: the result of the other weight of a paired matmul.
inline constexpr Operand partner_operand = 0xFE;

struct Step {
    StepOp op{};
    Operand operand = no_operand;
    Operand second = no_operand;
    bool swapped = false; ///< the operand is the left-hand side
    float a = 0;
    float b = 0;
    float c = 0;
    float d = 0;
};

template <uint32_t Capacity> struct Steps {
    uint32_t count = 0;
    Step at[Capacity]{};

    [[nodiscard]] const Step* begin() const { return at; }
    [[nodiscard]] const Step* end() const { return at + count; }
    [[nodiscard]] const Step& back() const { return at[count - 1]; }

    /// False, and no change, if the list is full.
    bool push(const Step& step) {
        if (count == Capacity) {
            return false;
        }
        at[count++] = step;
        return true;
    }
};

enum class RopeMode : uint32_t { Normal, Neox, Sections, Interleaved, Vision };

struct RopeParams {
    RopeMode mode{};
    uint32_t first = 0; ///< first column that turns
    uint32_t pairs = 0;
    uint32_t sections[4]{};
    float angle_ratio = 0; ///< of each pair to the one before
    float frequency_scale = 0;
    float extrapolation = 0; ///< YaRN's mix, which fades from pair ramp_start over ramp_length
    float ramp_start = 0;
    float ramp_length = 0;
    float magnitude = 0;
    float direction = 1;    ///< -1 turns back
    uint32_t has_table = 0; ///< 1 if the step's operand is the output of an AnglesOp
};

/// The floats that a token's angles take.
inline constexpr uint32_t angles_of_a_pair = 4;

/// A row of cosines and sines for each token, for all ropes that turn alike.
struct AnglesOp {
    RopeParams rope;
    Operand positions = no_operand;
    Operand factors = no_operand; ///< of the frequencies
    Operand output = no_operand;
    uint8_t padding = 0;
};

/// A source or a sink. With an index, the position along `dimension` is looked up there.
struct RowAccess {
    Operand tensor = no_operand;
    Operand index = no_operand; ///< one column wide; repeats like a step's operand
    uint8_t dimension = 1;
    uint8_t padding = 0;
};

struct RowProgram {
    uint32_t shape[4]{};
    RowAccess source;
    Steps<10> steps;
    RopeParams rope;

    [[nodiscard]] uint32_t rows() const { return shape[1] * shape[2] * shape[3]; }
};

struct RowsOp {
    RowProgram program;
    RowAccess sink;
};

} // namespace hexloom
