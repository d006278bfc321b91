#include "device/kernels/rows/hvx/heads.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// A half holds a smaller factor with fewer than its 11 bits.
constexpr float least_relative_factor = 0x1p-14F;
/// The largest weight is scaled to this power of two, which leaves room for rope's magnitude.
constexpr uint32_t weight_top = 12;

struct PairShape {
    uint32_t pitch; ///< the vectors of a head, an even number
    uint32_t heads;
};

/// Multiplies the halves by their columns' factors.
__attribute__((noinline)) void weigh_columns(const U32* from, const U32* relative, uint32_t vectors,
                                             U32* __restrict to) {
    in_blocks<8, 2>(vectors, [&]<int N>(Constant<N>, uint32_t at) HEXLOOM_LAMBDA {
        store_group<N>(to + at, 1, [&](size_t i) HEXLOOM_LAMBDA {
            return multiply_halves((from + at)[i], (relative + at)[i]);
        });
    });
}

/// The same for heads of `Pitch` vectors, each of which leaves a vector of partial sums of squares
/// for either token.
template <int Pitch>
__attribute__((noinline)) void weigh_and_square(const U32* from, const U32* relative,
                                                uint32_t heads, U32* __restrict to,
                                                F32* __restrict sums) {
    in_blocks<8 / Pitch, 1>(heads, [&]<int N>(Constant<N>, uint32_t /*head*/) HEXLOOM_LAMBDA {
        U32 x[N * Pitch];
        unrolled<N * Pitch>([&](size_t i)
                                HEXLOOM_LAMBDA { x[i] = multiply_halves(from[i], relative[i]); });
        unrolled<N * Pitch>([&](size_t i) HEXLOOM_LAMBDA { to[i] = x[i]; });
        store_group<2 * N>(sums, 1, [&](size_t i) HEXLOOM_LAMBDA {
            const U32* own = x + i / 2 * Pitch;
            Unrounded sum = half_product(own[0], own[0], i % 2 != 0);
            unrolled<Pitch - 1>([&](size_t j) HEXLOOM_LAMBDA {
                sum = sum + half_product(own[j + 1], own[j + 1], i % 2 != 0);
            });
            return rounded(sum);
        });
        from += N * Pitch;
        relative += N * Pitch;
        to += N * Pitch;
        sums += 2 * N;
    });
}

/// Lane i gets the sum of the lanes of vector i.
HEXLOOM_INLINE F32 sums_of_sixteen(const F32* vectors) {
    F32 own[16];
    unrolled<16>([&](size_t i) HEXLOOM_LAMBDA { own[i] = from_bits(bits(vectors[i])); });
    return fold_sums<16, 4>(own);
}

/// From the halves in the second of two rows to floats in both. A head's two halves go together;
/// each is the other's partner, unless neighbours pair up.
template <bool Neighbours>
__attribute__((noinline)) void turn_pair(const float* const (&angles)[2], const F32* weights,
                                         const float* factors, PairShape shape, F32* rows) {
    const size_t half = shape.pitch / 2;
    const size_t row = size_t{shape.pitch} * shape.heads;
    for (size_t v = 0; v < half; ++v) {
        U32 own[2];
        U32 across[2];
        unrolled<2>([&](size_t i) HEXLOOM_LAMBDA {
            const auto times = [&](size_t vector, F32 weight) HEXLOOM_LAMBDA {
                vector += Neighbours ? v + i * half : v;
                return scaled_halves({reinterpret_cast<const F32*>(angles[0])[vector],
                                      reinterpret_cast<const F32*>(angles[1])[vector]},
                                     {weight, weight});
            };
            const F32 weight = weights[v + i * half];
            const F32 other = Neighbours ? exchange<1>(weight) : weights[v + (1 - i) * half];
            own[i] = times(0, weight);
            across[i] = times(shape.pitch, Neighbours || i == 1 ? other : -other);
        });
        in_blocks<4, 1>(shape.heads, [&]<int N>(Constant<N>, size_t head) HEXLOOM_LAMBDA {
            F32* even = rows + v + head * shape.pitch;
            F32* odd = even + row;
            F32 turned[N][2][2];
            unrolled_grid<N, 2>([&](size_t h, size_t i) HEXLOOM_LAMBDA {
                const F32 x = odd[h * shape.pitch + i * half];
                const F32 y = Neighbours ? exchange<1>(x) : odd[h * shape.pitch + (1 - i) * half];
                unrolled<2>([&](size_t token) HEXLOOM_LAMBDA {
                    const Unrounded sum = half_product(bits(x), own[i], token != 0) +
                                          half_product(bits(y), across[i], token != 0);
                    turned[h][i][token] = rounded(sum * unrounded(factors[2 * (head + h) + token]));
                });
            });
            unrolled_grid<N, 2>([&](size_t h, size_t i) HEXLOOM_LAMBDA {
                even[h * shape.pitch + i * half] = turned[h][i][0];
                odd[h * shape.pitch + i * half] = turned[h][i][1];
            });
        });
    }
}

} // namespace

HalvesHeads::HalvesHeads(const Call& call, const HeadsParams& params)
    : call_(call), params_(params) {
    const RowProgram& program = params.program;
    const uint32_t width = program.shape[0];
    if (!params.factors || 2 * program.rope.pairs != width || width % (2 * lanes) != 0 ||
        program.shape[1] > most_quick_heads || !is_moderate<2>(program.rope.magnitude)) {
        return;
    }
    for (F32& weight : weights_) {
        weight = 1.0F;
    }
    const Step* step = program.steps.begin(); // there is a rope, which ends this at the latest
    if (F32 unused; step->op == StepOp::RmsNorm && (width & (width - 1)) == 0 &&
                    find_rms_factor(*step, width, 1.0F, unused)) {
        norm_ = step++;
    }
    if (step->op == StepOp::Mul && take_weights(*step)) {
        ++step;
    }
    rope_ = step->op == StepOp::Rope ? step : nullptr;
}

bool HalvesHeads::take_weights(const Step& step) {
    const Tensor operand = call_.tensor(step.operand);
    const uint32_t width = params_.program.shape[0];
    if (operand.shape(0) != width || operand.shape(1) * operand.shape(2) != 1) {
        return false;
    }
    const float* row =
        operand_values(operand, {0, width, {}}, call_.scratch(params_.pieces.scratch.operand));
    F32 largest = 0.0F;
    for (size_t v = 0; v < width / lanes; ++v) {
        weights_[v] = load(row + v * lanes);
        largest = larger_magnitude(largest, weights_[v]);
    }
    const PowerScale<weight_top> scale(
        across_lanes(largest, [](F32 a, F32 b) HEXLOOM_LAMBDA { return larger_magnitude(a, b); }));
    for (size_t v = 0; v < width / lanes; ++v) {
        weights_[v] = weights_[v] * scale.down;
    }
    weight_unit_ = first_lane(scale.up);
    return is_moderate<40>(weight_unit_);
}

bool HalvesHeads::start_panel(uint32_t token) {
    if (!is_in_halves(call_, params_.factors, token)) {
        return false;
    }
    if (token / halves_panel_tokens != panel_number_) {
        panel_number_ = token / halves_panel_tokens;
        panel_ = HalvesPanel(call_, params_.factors, panel_number_, {0, params_.pieces.chunk});
        if (rope_ != nullptr) {
            const auto [unit, least] = panel_.relate(call_.scratch<U32>(params_.relative));
            unit_ = is_moderate<30>(unit) && least >= least_relative_factor ? unit : 0;
        }
    }
    return true;
}

uint32_t HalvesHeads::take_pair(uint32_t even_token, uint32_t odd_token, F32* rows) const {
    const RowProgram& program = params_.program;
    const PairShape shape{program.shape[0] / lanes, program.shape[1]};
    F32* second = rows + params_.pieces.chunk / lanes;
    const auto* pair = reinterpret_cast<const U32*>(rows);
    const uint32_t within[2] = {even_token % halves_panel_tokens, odd_token % halves_panel_tokens};
    const float units[2] = {unit_ * panel_.factor_of(within[0]),
                            unit_ * panel_.factor_of(within[1])};
    if (!is_moderate<30>(units[0]) || !is_moderate<30>(units[1])) { // or squares might overflow
        panel_.expand(pair, within[0], within[1], rows, second);
        return 0;
    }
    // Scalar code reads these, which in the scratchpad would stall it.
    alignas(vector_bytes) float factors[2 * most_quick_heads];
    alignas(vector_bytes) float room[2][angles_of_a_pair * max_head_pairs];
    const U32* relative = call_.scratch<U32>(params_.relative);
    auto* weighted = reinterpret_cast<U32*>(second);
    F32* sums = call_.scratch<F32>(params_.pieces.scratch.operand);
    const F32 unit = select((lane_numbers() & 1) == 0, units[0], units[1]);
    if (norm_ == nullptr) {
        weigh_columns(pair, relative, shape.pitch * shape.heads, weighted);
    } else {
        (shape.pitch == 2   ? weigh_and_square<2>
         : shape.pitch == 4 ? weigh_and_square<4>
                            : weigh_and_square<8>)(pair, relative, shape.heads, weighted, sums);
    }
    for (uint32_t first = 0; first < 2 * shape.heads; first += lanes) {
        F32 factor = 1.0F;
        if (norm_ != nullptr) {
            F32 squares = sums_of_sixteen(sums + first);
            if (first + lanes / 2 < 2 * shape.heads) {
                squares =
                    first_lanes_or(squares, lanes / 2, sums_of_sixteen(sums + first + lanes / 2));
            }
            factor = rms_factor(squares * (unit * unit), program.shape[0], norm_->a);
        }
        store(factors + first, factor * (unit * weight_unit_));
    }
    const float* const angles[2] = {
        rope_angles(call_, *rope_, program.rope, even_token, program.shape[2], room[0]),
        rope_angles(call_, *rope_, program.rope, odd_token, program.shape[2], room[1])};
    (program.rope.mode == RopeMode::Normal ? turn_pair<true> : turn_pair<false>)(angles, weights_,
                                                                                 factors, shape,
                                                                                 rows);
    return static_cast<uint32_t>(rope_ + 1 - program.steps.begin());
}

} // namespace hexloom::HEXLOOM_ISA
