#include "device/exec/target.h"
#include "device/kernels/quant/convert.h"
#include "device/kernels/rows/program.h"
#include "device/simd/math.h"
#include "device/simd/nonfinite.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

HEXLOOM_INLINE F32 swiglu(F32 gate, F32 up) { return multiply_any(gated(gate, gate), up); }

/// Calls apply(function of one vector) or use(function of two), for a step that is of either kind.
template <class Apply, class Use>
HEXLOOM_INLINE void with_function(const Step& step, const Apply& apply, const Use& use) {
    const F32 a = step.a;
    const F32 b = step.b;
    switch (step.op) {
    case StepOp::Add: use([=](F32 x, F32 y) HEXLOOM_LAMBDA { return add_any(x, y); }); break;
    case StepOp::Sub: use([=](F32 x, F32 y) HEXLOOM_LAMBDA { return add_any(x, -y); }); break;
    case StepOp::Mul: use([=](F32 x, F32 y) HEXLOOM_LAMBDA { return multiply_any(x, y); }); break;
    case StepOp::Div:
        use([=](F32 x, F32 y) HEXLOOM_LAMBDA { return restore_exact(x / y, x, y); });
        break;
    case StepOp::Swiglu: use([=](F32 x, F32 y) HEXLOOM_LAMBDA { return swiglu(x, y); }); break;
    case StepOp::SwigluOai:
        use([=](F32 x, F32 y) HEXLOOM_LAMBDA {
            x = min(b, x);
            return multiply_any(gated(x, x * a), add_any(min(b, max(-b, y)), 1.0F));
        });
        break;
    case StepOp::SwigluClamp:
        use([=](F32 x, F32 y) HEXLOOM_LAMBDA {
            x = min(b, x);
            return multiply_any(gated(x, x), min(b, max(-b, y)));
        });
        break;
    case StepOp::Silu: apply([=](F32 x) HEXLOOM_LAMBDA { return gated(x, x); }); break;
    case StepOp::Gelu: apply([=](F32 x) HEXLOOM_LAMBDA { return gelu(x); }); break;
    case StepOp::GeluQuick:
        apply([=](F32 x) HEXLOOM_LAMBDA { return gated(x, x * 1.702F); });
        break;
    case StepOp::GeluErf: apply([=](F32 x) HEXLOOM_LAMBDA { return gelu_erf(x); }); break;
    case StepOp::Relu: apply([=](F32 x) HEXLOOM_LAMBDA { return max(x, 0.0F); }); break;
    case StepOp::Sigmoid: apply([=](F32 x) HEXLOOM_LAMBDA { return gated(1.0F, x); }); break;
    case StepOp::Neg: apply([=](F32 x) HEXLOOM_LAMBDA { return -x; }); break;
    case StepOp::Exp: apply([=](F32 x) HEXLOOM_LAMBDA { return exp(x); }); break;
    case StepOp::Softplus: apply([=](F32 x) HEXLOOM_LAMBDA { return softplus(x); }); break;
    case StepOp::Tanh: apply([=](F32 x) HEXLOOM_LAMBDA { return tanh(x); }); break;
    case StepOp::Abs: apply([=](F32 x) HEXLOOM_LAMBDA { return abs(x); }); break;
    case StepOp::Step:
        apply([=](F32 x) HEXLOOM_LAMBDA { return select(0.0F < x, 1.0F, 0.0F); });
        break;
    case StepOp::Ceil: apply([=](F32 x) HEXLOOM_LAMBDA { return -floor(-x); }); break;
    case StepOp::Floor: apply([=](F32 x) HEXLOOM_LAMBDA { return floor(x); }); break;
    case StepOp::Sgn:
        apply([=](F32 x)
                  HEXLOOM_LAMBDA { return select(0.0F < abs(x), with_sign_of(1.0F, x), 0.0F); });
        break;
    case StepOp::Sqr: apply([=](F32 x) HEXLOOM_LAMBDA { return multiply_any(x, x); }); break;
    case StepOp::Sqrt:
        apply([=](F32 x) HEXLOOM_LAMBDA { return restore_exact(sqrt(x), x, x); });
        break;
    case StepOp::Log: apply([=](F32 x) HEXLOOM_LAMBDA { return log(x); }); break;
    case StepOp::Sin: apply([=](F32 x) HEXLOOM_LAMBDA { return sine_cosine(x).sine; }); break;
    case StepOp::Cos: apply([=](F32 x) HEXLOOM_LAMBDA { return sine_cosine(x).cosine; }); break;
    case StepOp::Scale: apply([=](F32 x) HEXLOOM_LAMBDA { return fma_any(x, a, b); }); break;
    case StepOp::Clamp: apply([=](F32 x) HEXLOOM_LAMBDA { return max(min(x, b), a); }); break;
    case StepOp::LeakyRelu:
        apply([=](F32 x) HEXLOOM_LAMBDA { return select(x < 0.0F, multiply_any(x, a), x); });
        break;
    case StepOp::Round: apply([=](F32 x) HEXLOOM_LAMBDA { return to_whole<true>(x); }); break;
    case StepOp::Trunc: apply([=](F32 x) HEXLOOM_LAMBDA { return to_whole<false>(x); }); break;
    case StepOp::Expm1: apply([=](F32 x) HEXLOOM_LAMBDA { return expm1(x); }); break;
    case StepOp::Elu:
        apply([=](F32 x) HEXLOOM_LAMBDA { return select(0.0F < x, x, expm1(x)); });
        break;
    case StepOp::HardSigmoid: apply([=](F32 x) HEXLOOM_LAMBDA { return hard_sigmoid(x); }); break;
    case StepOp::HardSwish:
        apply([=](F32 x) HEXLOOM_LAMBDA { return multiply_any(x, hard_sigmoid(x)); });
        break;
    case StepOp::Xielu:
        apply([=, slope = F32(step.c), most = F32(step.d)](F32 x) HEXLOOM_LAMBDA {
            return fma(slope, x, select(0.0F < x, b * x * x, (expm1(min(x, most)) - x) * a));
        });
        break;
    case StepOp::Band:
    case StepOp::AddRow:
    case StepOp::RmsNorm:
    case StepOp::Norm:
    case StepOp::L2Norm:
    case StepOp::SumNorm:
    case StepOp::Softmax:
    case StepOp::Rope:
    case StepOp::Hadamard: break;
    }
}

template <class Use> HEXLOOM_INLINE void with_binary(const Step& step, const Use& use) {
    with_function(step, [](const auto&) HEXLOOM_LAMBDA {}, use);
}

/// Several vectors at a time, for as long as there are so many; returns the elements done. Qfloat's
/// care for infinities is a long chain, and an in-order core needs others to fill its packets.
template <uint32_t Group, class Function>
HEXLOOM_INLINE uint32_t in_groups(const float* left, const float* right, uint32_t elements,
                                  float* out, const Function& function) {
    uint32_t at = 0;
#pragma GCC unroll 1
    for (; at + Group * lanes <= elements; at += Group * lanes) {
        F32 results[Group];
        unrolled<Group>([&](size_t i) HEXLOOM_LAMBDA {
            results[i] = function(load(left + at + i * lanes), load(right + at + i * lanes));
        });
        unrolled<Group>([&](size_t i) HEXLOOM_LAMBDA { store(out + at + i * lanes, results[i]); });
    }
    return at;
}

void binary_step(const Step& step, const float* left, const float* right, uint32_t elements,
                 float* out) {
    if constexpr (has_hexagon_loops) {
        const uint32_t done =
            step.op == StepOp::Add      ? in_groups<4>(left, right, elements, out, add_any)
            : step.op == StepOp::Mul    ? in_groups<4>(left, right, elements, out, multiply_any)
            : step.op == StepOp::Swiglu ? in_groups<2>(left, right, elements, out, swiglu)
                                        : 0;
        left += done;
        right += done;
        out += done;
        elements -= done;
    }
    with_binary(step, [&](const auto& function)
                          HEXLOOM_LAMBDA { transform(left, right, out, elements, function); });
}

/// No gate has one number for its operand.
void arithmetic_step(const Step& step, const float* left, F32 right, uint32_t elements,
                     float* out) {
    if (!is_arithmetic(step.op)) {
        __builtin_unreachable();
    }
    with_binary(step, [&](const auto& function) HEXLOOM_LAMBDA {
        transform(left, out, elements, [&](F32 x) HEXLOOM_LAMBDA { return function(x, right); });
    });
}

void unary_step(const Step& step, const float* in, uint32_t elements, float* out) {
    with_function(
        step, [&](const auto& function) HEXLOOM_LAMBDA { transform(in, out, elements, function); },
        [](const auto&) HEXLOOM_LAMBDA {});
}

void band_step(const Step& step, const Position& at, const float* in, float* out) {
    const auto column_of = [&](float diagonal) {
        const auto whole =
            static_cast<int32_t>(smaller(0x1.fffffep30F, larger(-0x1p31F, diagonal)));
        return int64_t{whole} + at.index[1] - at.column;
    };
    const auto first =
        static_cast<uint32_t>(smaller<int64_t>(at.count, larger<int64_t>(0, column_of(step.a))));
    const auto end = static_cast<uint32_t>(
        smaller<int64_t>(at.count, larger<int64_t>(first, column_of(step.b) + 1)));
    fill(out, first, step.c);
    copy_floats(in + first, out + first, end - first);
    fill(out + end, at.count - end, step.c);
}

/// An index of -1 names no row.
void add_row_step(const Call& call, const Step& step, const Position& at, const float* in,
                  float* out, float* buffer) {
    const Tensor table = call.tensor(step.operand);
    if (read_as<int32_t>(at.row_in(call.tensor(step.second))) == -1) {
        copy_floats(in, out, at.count);
    } else if (Position row = at; look_up(call, {.index = step.second}, table, row)) {
        row.index[2] = row.index[3] = 0;
        binary_step({.op = StepOp::Add}, in, operand_values(table, row, buffer), at.count, out);
    }
}

} // namespace

const float* operand_values(const Tensor& operand, const Position& at, float* buffer) {
    const uint8_t* row = at.row_in(operand);
    const uint32_t width = operand.shape(0);
    const size_t stride = operand.stride(0);
    uint32_t column = operand.wrap(0, at.column);
    if (operand.type() == Type::F32 && stride == sizeof(float) && column + at.count <= width) {
        return reinterpret_cast<const float*>(row) + column;
    }
    if (width == 1) {
        to_floats(operand.type(), row, stride, 1, buffer);
        fill(buffer, at.count, buffer[0]);
        return buffer;
    }
    uint32_t done = 0;
    for (const uint32_t period = smaller(at.count, width); done < period; column = 0) {
        const uint32_t run = smaller(period - done, width - column);
        to_floats(operand.type(), row + column * stride, stride, run, buffer + done);
        done += run;
    }
    for (; done < at.count; done *= 2) { // whole periods repeat
        copy_floats(buffer, buffer + done, smaller(done, at.count - done));
    }
    return buffer;
}

void flat_step(const Step& step, const float* in, const float* other, uint32_t count, float* out) {
    is_binary(step.op)
        ? binary_step(step, step.swapped ? other : in, step.swapped ? in : other, count, out)
        : unary_step(step, in, count, out);
}

void elementwise_step(const Call& call, const Step& step, const Position& at, const float* in,
                      float* out, float* buffer, const float* partner) {
    if (step.op == StepOp::Band) {
        band_step(step, at, in, out);
        return;
    }
    if (step.op == StepOp::AddRow) {
        add_row_step(call, step, at, in, out, buffer);
        return;
    }
    const float* other = partner;
    if (is_binary(step.op) && step.operand != partner_operand) {
        const Tensor operand = call.tensor(step.operand);
        if (operand.shape(0) == 1 && operand.type() == Type::F32 && !step.swapped &&
            is_arithmetic(step.op)) {
            arithmetic_step(step, in, read_as<float>(at.row_in(operand)), at.count, out);
            return;
        }
        other = operand_values(operand, at, buffer);
    }
    flat_step(step, in, other, at.count, out);
}

} // namespace hexloom::HEXLOOM_ISA
