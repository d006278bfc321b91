// matmul/epilogue.h says what an epilogue means. The rows of a block of sums are a few vectors
// each, too short to pay for a call. So here each step takes the whole block as one row, with its
// operand gathered into the same shape.

#include "device/kernels/matmul/epilogue.h"
#include "device/kernels/matmul/hmx_gemm/gemm.h"
#include "device/kernels/matmul/rough_swiglu.h"
#include "device/kernels/quant/convert.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// The sums have 11 bits, so ties do not matter; but an infinite operand, as a mask has, must stay.
void add_block(const F32* others, uint32_t vectors, F32* sums) {
    constexpr int group = 8;
#pragma GCC unroll 1
    for (uint32_t at = 0; at < vectors; at += group) {
        store_group<group>(sums + at, 1, [&](size_t i) HEXLOOM_LAMBDA {
            const F32 sum = sums[at + i];
            const F32 other = others[at + i];
            const U32 own = bits(abs(other)) < 0x7F800000U ? bits(sum + other) : bits(other);
            return from_bits(bits(abs(sum)) < 0x7F800000U ? own : bits(sum));
        });
    }
}

/// An expert's widest rows, to aligned places. That takes fewer packets than a descriptor would.
void scatter_rows(const U32* __restrict from, TokenRows rows, uint8_t* to, size_t stride) {
    for (uint32_t i = 0; i < rows.count; ++i) {
        auto* __restrict row = reinterpret_cast<U32*>(to + rows.list[i] * stride);
        unrolled<max_gemm_strips>([&](size_t v) HEXLOOM_LAMBDA { row[v] = *from++; });
    }
}

void gather(const GemmEpilogue& at, const Tensor& operand, float* to) {
    const size_t width = at.width();
    const size_t stride = operand.stride(1);
    const bool even = has_even_rows(operand, at.shape);
    if (even && at.rows.list == nullptr && at.left + at.columns <= operand.shape(0)) {
        const Piece rows{operand.data + at.rows.first * stride + at.left * sizeof(float),
                         at.rows.count, at.columns * uint32_t{sizeof(float)}, stride};
        at.call.finish_copy(at.call.start_copy(rows, to, width * sizeof(float)));
        return;
    }
    const bool one_row = operand.shape(1) == 1 && operand.shape(2) == 1 && operand.shape(3) == 1;
    for (uint32_t i = 0; i < at.rows.count; ++i, to += width) {
        if (one_row && i > 0) {
            for (size_t v = 0; v < width / lanes; ++v) {
                reinterpret_cast<U32*>(to)[v] = reinterpret_cast<const U32*>(to - width)[v];
            }
        } else if (even && operand.shape(0) == 1) {
            fill(to, width, read_as<float>(operand.data + at.rows[i] * stride));
        } else {
            const Position row = position_of(at.rows[i], at.shape, at.left, at.columns);
            copy_floats(operand_values(operand, row, to), to, at.columns);
        }
    }
}

__attribute__((noinline)) void step_block(const GemmEpilogue& at, const Step& step, float* sums) {
    const Call& call = at.call;
    float* spare = call.scratch(at.params.spare);
    if (needs_position(step.op)) {
        for (size_t i = 0; i < at.rows.count; ++i, sums += at.width()) {
            elementwise_step(call, step, position_of(at.rows[i], at.shape, at.left, at.columns),
                             sums, sums, spare);
        }
        return;
    }
    const float* other = step.operand == partner_operand ? call.scratch(at.params.partner) : spare;
    if (step.operand < partner_operand) {
        gather(at, call.tensor(step.operand), spare);
    }
    const uint32_t count = at.rows.count * at.width();
    const bool rounded = !has_exact_sums(at.params.format);
    auto* own = reinterpret_cast<F32*>(sums);
    const auto* others = reinterpret_cast<const F32*>(other);
    if (step.op == StepOp::Add && rounded) {
        add_block(others, count / lanes, own);
    } else if (step.op == StepOp::Swiglu && rounded) {
        rough_swiglu(step.swapped ? others : own, step.swapped ? own : others, count / lanes, own);
    } else {
        flat_step(step, sums, other, count, sums);
    }
}

} // namespace

bool has_even_rows(const Tensor& tensor, const uint32_t* shape) {
    size_t stride = tensor.stride(1);
    for (int axis = 1; axis < 4; stride *= shape[axis++]) {
        if (tensor.shape(axis) != shape[axis] ||
            (shape[axis] > 1 && tensor.stride(axis) != stride)) {
            return false;
        }
    }
    return tensor.type() == Type::F32 && tensor.dense_rows();
}

void GemmEpilogue::run(const MatMulPart& part, float* sums) const {
    each_epilogue_step(call.params<MatMulOp>(), part, params.folded_steps, sums,
                       call.scratch(params.partner),
                       [&](const Step& step, float* values) { step_block(*this, step, values); });
}

bool GemmEpilogue::write(const Tensor& output, const float* sums, CopyTicket& ticket) const {
    const size_t stride = output.stride(1);
    const bool even = has_even_rows(output, shape);
    uint8_t* first = output.data + left * sizeof(float);
    if (even && rows.list == nullptr) {
        const Piece block{reinterpret_cast<const uint8_t*>(sums), rows.count,
                          columns * uint32_t{sizeof(float)}, width() * sizeof(float)};
        ticket = call.start_copy(block, first + rows.first * stride, stride);
        return true;
    }
    if (even && columns == max_gemm_strips * lanes &&
        (reinterpret_cast<uintptr_t>(first) | stride) % vector_bytes == 0) {
        scatter_rows(reinterpret_cast<const U32*>(sums), rows, first, stride);
        return false;
    }
    for (uint32_t i = 0; i < rows.count; ++i, sums += width()) {
        if (even) {
            copy_floats(sums, reinterpret_cast<float*>(first + rows[i] * stride), columns);
        } else {
            from_floats(output.type(), sums, columns,
                        address_of(output, position_of(rows[i], shape, left, columns)),
                        output.stride(0));
        }
    }
    return false;
}

} // namespace hexloom::HEXLOOM_ISA
