#pragma once

// What the host halves of the matmul kernels share.

#include "batch/plans/matmul.h"
#include "batch/weight_tiles.h"
#include "host/kernels/hmx.h"
#include "host/kernels/row_programs.h"

namespace hexloom {

ActivationFormat format_for(Type weights, bool float_activations);

struct MatMulShape {
    MatMulShape(const Op& of, const MatMulOp& meaning) : op(of), params(meaning) {}

    [[nodiscard]] const View& weight_of(const MatMulPart& part) const {
        return op.operands[part.weight];
    }
    [[nodiscard]] bool every_weight(const auto& test) const {
        return std::ranges::all_of(
            parts, test, [&](const MatMulPart& part) -> const View& { return weight_of(part); });
    }
    [[nodiscard]] bool expands() const {
        return !every_weight([](const View& view) { return !is_expanded(view.type); });
    }

    /// Cuts the outputs into tasks of so many strips.
    void cut_columns(uint64_t strips, MatMulTasks& tasks) const;
    /// Fills in what is the same for every kernel.
    void finish(const MatMulTasks& tasks, Work& work) const;

    const Op& op;
    const MatMulOp& params;
    std::span<const MatMulPart> parts{params.parts, params.part_count};
    const View& weight = weight_of(parts[0]);
    bool routed = params.experts != no_operand;
    uint64_t matrices = weight.shape[2] * weight.shape[3];
    /// Of a token and a matrix: the rows of an output.
    uint64_t pairs =
        params.mixes ? op.operands[params.experts].elements() : op.operands[parts[0].output].rows();
};

/// How a kernel's work grows. The packets are assumed, for where no rate has been fitted.
struct MatMulPrice {
    double prepared_rows; ///< of activations
    bool super_blocks = false;
    const char* tile = "tile"; ///< the unit of a tile's pass, with its first token
    double tile_packets;
    double token_packets = 0;     ///< for a tile and each further token of a pass
    uint32_t tokens_together = 1; ///< fewer cost as much as so many
    double groups = 0;            ///< the matrices that it reads, if not as many as it could
    /// On a matrix unit: the tokens of a product, and the partial sums of each result.
    uint32_t side = 0;
    uint32_t chunks = 1;
    uint32_t folded_steps = 0;
};

void price_matmul(const MatMulOp& params, const MatMulTasks& tasks, const MatMulPrice& price,
                  Terms& terms);

enum class Form : uint8_t {
    Plain,
    Gated,  ///< a norm and its weights, two products, and SwiGLU
    Routed, ///< each token takes two of three experts
};

/// Its activations lose nothing when they are quantised. Results are about 1 in size.
MatMulOp& try_matmul(Trial& trial, Type type, uint64_t rows, uint64_t tokens, double tolerance,
                     Form form = Form::Plain);

/// One of those for each common type and each form.
void try_quantised(Trial& trial, uint64_t tokens, double tolerance);

} // namespace hexloom
