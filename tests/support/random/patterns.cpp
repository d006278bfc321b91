// What random graphs are made of. A fusion rule needs a pattern here that makes it fire.

#include <algorithm>
#include <numeric>

#include "support/random/grower.h"

namespace hexloom::test {
namespace {

constexpr float epsilon = 1e-3F;

ggml_unary_op any_activation(Grower& g) {
    return g.random.one_of({GGML_UNARY_OP_SILU, GGML_UNARY_OP_GELU, GGML_UNARY_OP_GELU_ERF,
                            GGML_UNARY_OP_RELU, GGML_UNARY_OP_SIGMOID, GGML_UNARY_OP_TANH,
                            GGML_UNARY_OP_NEG});
}

Tensor with_operand(Grower& g, ggml_op op, Tensor x) {
    return g.binary(op, x,
                    op == GGML_OP_DIV ? g.leaf({x->ne[0]}, uniform(1, 2)) : g.operand_for(x));
}

Tensor elementwise(Grower& g, Tensor x) {
    switch (g.random.between(0, 3)) {
    case 0: return g.unary(any_activation(g), x);
    case 1: return g.scale(x);
    default:
        return with_operand(
            g, g.random.one_of({GGML_OP_ADD, GGML_OP_SUB, GGML_OP_MUL, GGML_OP_DIV}), x);
    }
}

Tensor normalised(Grower& g) {
    const auto norm = g.random.one_of({ggml_rms_norm, ggml_rms_norm, ggml_norm, ggml_l2_norm});
    Tensor x = g.then(norm(g, g.any(), epsilon));
    x = g.random.one_in(4) ? x : with_operand(g, GGML_OP_MUL, x);
    switch (g.random.between(0, 2)) {
    case 0: return with_operand(g, GGML_OP_ADD, x);
    case 1: return g.scale(x);
    default: return x;
    }
}

Tensor gated(Grower& g, Tensor gate, Tensor up) {
    if (g.random.one_in(2)) {
        return g.binary(GGML_OP_MUL, g.unary(any_activation(g), gate), up);
    }
    const ggml_glu_op op =
        g.random.one_of({GGML_GLU_OP_SWIGLU, GGML_GLU_OP_GEGLU, GGML_GLU_OP_REGLU});
    gate = g.packed(gate);
    return g.then(ggml_glu_split(g, gate, g.packed(up), op));
}

Tensor activations(Grower& g) { return g.random.one_in(4) ? normalised(g) : g.any(); }

Tensor product(Grower& g, Tensor x, int64_t rows) {
    Tensor weight = g.weight({x->ne[0], rows, g.random.one_in(6) ? x->ne[2] : 1});
    Tensor result = g.then(ggml_mul_mat(g, weight, x));
    return g.random.one_in(3) ? with_operand(g, GGML_OP_ADD, result) : result;
}

void chain(Grower& g) {
    Tensor x = g.any();
    for (int64_t left = g.random.between(1, 4); left > 0; --left) {
        x = elementwise(g, x);
    }
}

void norm(Grower& g) { normalised(g); }

void gate(Grower& g) {
    Tensor x = g.any();
    gated(g, x, g.operand_for(x, true));
}

void row_scalars(Grower& g) {
    Tensor x = g.any();
    for (int i = 0; i < 2; ++i) {
        x = g.binary(GGML_OP_MUL, x, g.leaf({1, x->ne[1]}));
    }
}

void softmax(Grower& g) {
    Tensor x = g.packed();
    Tensor mask = g.random.one_in(2) ? g.leaf({x->ne[0], x->ne[1]}) : nullptr;
    g.then(ggml_soft_max_ext(g, x, mask, 0.5F, mask != nullptr && g.random.one_in(2) ? 4 : 0));
}

/// Cuts each row into two heads, if it can.
Tensor heads(Grower& g, Tensor x) {
    const bool can = x->ne[0] % 4 == 0 && x->ne[3] == 1 && ggml_is_contiguous(x);
    return can ? g.then(ggml_reshape_4d(g, x, x->ne[0] / 2, 2, x->ne[1], x->ne[2])) : x;
}

Tensor rotated(Grower& g, Tensor x) {
    Tensor positions = g.g.indices({x->ne[2]}, indices_below(9));
    const int mode = g.random.one_of({GGML_ROPE_TYPE_NORMAL, GGML_ROPE_TYPE_NEOX});
    return x->ne[0] % 2 != 0 ? x
                             : g.then(ggml_rope(g, x, positions, static_cast<int>(x->ne[0]), mode));
}

void store_in_cache(Grower& g, Tensor x) {
    const ggml_type type = g.random.one_of(
        {GGML_TYPE_F32, GGML_TYPE_F16, x->ne[0] % 32 == 0 ? GGML_TYPE_Q8_0 : GGML_TYPE_F16});
    Values rows(x->ne[1]);
    std::iota(rows.rbegin(), rows.rend(), 1.0F);
    Tensor cache = g.g.state(type, {x->ne[0], x->ne[1] + 2, x->ne[2], x->ne[3]});
    g.keep(ggml_set_rows(g, cache, x, g.g.input({x->ne[1]}, cycle(rows), GGML_TYPE_I64)));
}

void cache_write(Grower& g) { store_in_cache(g, g.any()); }

void keys(Grower& g) {
    Tensor flat = product(g, activations(g), 64);
    Tensor x = heads(g, flat);
    x = g.random.one_in(2) ? x : with_operand(g, GGML_OP_MUL, g.then(ggml_rms_norm(g, x, epsilon)));
    store_in_cache(g, ggml_reshape(g, g.packed(rotated(g, x)), flat));
}

void rope(Grower& g) { rotated(g, heads(g, g.any())); }

void lookup(Grower& g) {
    Tensor table = g.random.one_in(2) ? g.any() : g.weight({g.width(), 33});
    const Dims dims{g.random.between(1, 4), table->ne[2], table->ne[3]};
    g.then(ggml_get_rows(g, table, g.g.indices(dims, indices_below(table->ne[1]))));
}

/// Some columns of some rows.
Tensor part_of(Grower& g, Tensor x) {
    const int64_t columns = g.random.one_in(2) && x->ne[0] % 4 == 0 ? x->ne[0] / 2 : x->ne[0];
    const int64_t rows = g.random.between(1, x->ne[1]);
    size_t offset = g.random.between(0, x->ne[1] - rows) * x->nb[1];
    offset += g.random.one_in(2) ? (x->ne[0] - columns) * x->nb[0] : 0;
    return ggml_view_4d(g, x, columns, rows, x->ne[2], x->ne[3], x->nb[1], x->nb[2], x->nb[3],
                        offset);
}

void view(Grower& g) {
    Tensor x = g.any();
    switch (g.random.between(0, 4)) {
    case 0: x = ggml_permute(g, x, 0, 2, 1, 3); break;
    case 1: x = ggml_cont(g, ggml_transpose(g, x)); break;
    case 2: x = ggml_reshape_2d(g, g.packed(x), x->ne[0] * x->ne[1], x->ne[2] * x->ne[3]); break;
    case 3: x = heads(g, x); break;
    default: x = part_of(g, g.packed(x));
    }
    elementwise(g, g.keep(x));
}

void round_trip(Grower& g) {
    const ggml_type type = g.random.one_of({GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_F32});
    g.then(ggml_cast(g, g.keep(ggml_cast(g, g.any(), type)), GGML_TYPE_F32));
}

/// Computes something of a part of a state, and copies it over a part that may overlap the first.
void update(Grower& g) {
    const int64_t columns = g.width();
    Tensor state = g.g.state(GGML_TYPE_F32, {columns, 4});
    const auto three_rows = [&] {
        return ggml_view_2d(g, state, columns, 3, state->nb[1],
                            g.random.between(0, 1) * state->nb[1]);
    };
    Tensor old = g.keep(three_rows());
    Tensor x = old;
    switch (g.random.between(0, 2)) {
    case 0: x = ggml_mul_mat(g, g.weight({columns, columns}), old); break;
    case 1: x = ggml_get_rows(g, old, g.g.indices({3}, indices_below(3))); break;
    default: x = ggml_tanh(g, old);
    }
    x = g.then(x);
    g.keep(ggml_cpy(g, x, three_rows()));
}

void matmul(Grower& g) {
    Tensor x = activations(g);
    x = product(g, x, g.random.one_in(2) && x->ne[0] <= 64 ? x->ne[0] : g.random.one_of({8, 40}));
    if (g.random.one_in(2)) {
        elementwise(g, x);
    }
}

void computed_weights(Grower& g) {
    Tensor x = g.any();
    Tensor weights = g.operand_for(x, true);
    g.scale(g.then(ggml_mul_mat(g, weights, x)));
}

void siblings(Grower& g) {
    Tensor x = activations(g);
    for (int64_t left = g.random.between(2, 3); left > 0; --left) {
        product(g, x, g.random.one_of({8, 32, 40}));
    }
}

void gate_and_up(Grower& g) {
    Tensor x = activations(g);
    const int64_t rows = g.random.one_of({32, 40});
    Tensor gate = product(g, x, rows);
    Tensor hidden = gated(g, gate, product(g, x, rows));
    if (g.random.one_in(2)) {
        product(g, hidden, 32);
    }
}

void experts(Grower& g) {
    Tensor x = g.packed();
    x = ggml_reshape_3d(g, x, x->ne[0], 1, ggml_nrows(x));
    // ggml's CPU backend has room for each token's pairs only if its experts differ.
    const int64_t first = g.random.between(0, 2);
    Tensor ids = g.g.indices(
        {2, x->ne[2]}, [=](int64_t i, Random&) { return static_cast<float>((first + i) % 3); });
    const ggml_type type = g.weight_type(x->ne[0]);
    const auto routed = [&] {
        return g.then(ggml_mul_mat_id(g, g.weight(type, {x->ne[0], 32, 3}), x, ids));
    };
    Tensor gate = routed();
    Tensor up = routed();
    if (g.random.one_in(2)) {
        gated(g, gate, up);
    }
}

void attention(Grower& g) {
    Tensor query = g.any();
    const Dims cache{query->ne[0], g.random.between(1, 9), 1, query->ne[3]};
    Tensor key = g.g.state(GGML_TYPE_F16, cache);
    Tensor value = g.g.state(GGML_TYPE_F16, cache);
    g.then(ggml_flash_attn_ext(g, query, key, value, nullptr, 0.125F, 0, 0));
}

} // namespace

std::span<const Pattern> pattern_table() {
    // clang-format off
    static constexpr Pattern patterns[] = {
        chain,
        norm,
        gate,
        row_scalars,
        softmax,
        rope,
        cache_write,
        keys,
        lookup,
        view,
        round_trip,
        update,
        matmul,
        computed_weights,
        siblings,
        gate_and_up,
        experts,
        attention,
        routing,
        mixture,
        repeated_lookup,
        short_conv,
        delta_net,
    };
    // clang-format on
    return patterns;
}

} // namespace hexloom::test
