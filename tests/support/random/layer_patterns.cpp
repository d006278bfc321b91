// Patterns from mixtures of experts and from recurrent layers, as llama.cpp builds them. Views
// are kept too, since a node that no kept one reads becomes an output.

#include "support/random/grower.h"

namespace hexloom::test {
namespace {

constexpr int64_t expert_count = 8;

/// In each row they differ so widely that no rounding changes their order.
Tensor logits(Grower& g, int64_t tokens) {
    return g.leaf({expert_count, tokens}, [](int64_t i, Random&) {
        return static_cast<float>((i * 5 + i / expert_count * 3) % expert_count) * 0.47F - 2;
    });
}

Tensor distinct_ids(Grower& g, int64_t slots, int64_t tokens) {
    return g.g.indices({slots, tokens},
                       [](int64_t i, Random&) { return static_cast<float>(i * 3 % expert_count); });
}

} // namespace

void routing(Grower& g) {
    const int64_t tokens = g.random.between(1, 4);
    const int64_t slots = g.random.between(1, 4);
    Tensor scores = logits(g, tokens);
    if (!g.random.one_in(4)) {
        scores = g.keep(g.random.one_in(2) ? ggml_soft_max(g, scores) : ggml_sigmoid(g, scores));
    }
    Tensor order = scores;
    if (g.random.one_in(3)) {
        const Fill bias = [](int64_t i, Random&) { return i % 3 == 0 ? 8.0F : 0.0F; };
        order = g.g.expand(ggml_add(g, scores, g.leaf({expert_count}, bias)));
    }
    Tensor sorted = g.g.expand(ggml_argsort(g, order, GGML_SORT_ORDER_DESC));
    const auto best = [&](int64_t count) {
        return ggml_view_2d(g, sorted, count, tokens, sorted->nb[1], 0);
    };
    Tensor weights = g.then(
        ggml_get_rows(g, g.keep(ggml_reshape_3d(g, scores, 1, expert_count, tokens)), best(slots)));
    weights = g.keep(ggml_reshape_2d(g, g.packed(weights), slots, tokens));
    if (g.random.one_in(3)) {
        weights = g.then(ggml_soft_max(g, weights));
    } else if (!g.random.one_in(4)) {
        Tensor sum = g.keep(ggml_sum_rows(g, weights));
        sum = g.keep(ggml_clamp(g, sum, 0.25F, 1000));
        weights = g.then(ggml_div(g, weights, sum));
    }
    if (g.random.one_in(2)) {
        g.scale(weights);
    }
    g.g.output(ggml_cont(g, best(g.random.one_in(4) ? expert_count : slots)));
}

void mixture(Grower& g) {
    const int64_t tokens = g.random.between(1, 5);
    const int64_t slots = g.random.between(2, 4);
    const int64_t rows = g.random.one_of({32, 40});
    Tensor ids = distinct_ids(g, slots, tokens);
    Tensor x = g.then(
        ggml_mul_mat_id(g, g.weight({32, rows, expert_count}), g.leaf({32, slots, tokens}), ids));
    if (g.random.one_in(3)) {
        x = g.then(ggml_add_id(g, g.packed(x), g.leaf({rows, expert_count}), ids));
    }
    x = g.packed(g.then(ggml_mul(g, x, g.leaf({1, slots, tokens}))));
    const auto slot = [&](int64_t i) {
        return g.keep(ggml_view_2d(g, x, rows, tokens, x->nb[2], i * x->nb[1]));
    };
    Tensor sum = slot(0);
    for (int64_t i = 1; i < slots; ++i) {
        sum = g.then(ggml_add(g, sum, slot(g.random.one_in(16) ? 0 : i)));
    }
    if (g.random.one_in(2)) {
        g.binary(GGML_OP_ADD, sum, g.operand_for(sum, true));
    }
}

void repeated_lookup(Grower& g) {
    const int64_t columns = g.random.one_of({1, 6});
    const int64_t tokens = g.random.between(1, 4);
    Tensor table = g.leaf({columns, expert_count / g.random.one_of({1, 1, 2})});
    table = g.then(ggml_repeat_4d(g, table, columns, expert_count, tokens, 1));
    g.then(ggml_get_rows(g, table, distinct_ids(g, 2, tokens)));
}

void short_conv(Grower& g) {
    const int64_t channels = g.width();
    const int64_t past = g.random.between(2, 3);
    const int64_t tokens = g.random.one_of({1, 2, 9});
    const int64_t sequences = g.random.between(1, 2);
    Tensor cache = g.g.state(GGML_TYPE_F32, {past, channels, sequences});
    Tensor history = g.random.one_in(4) ? cache : g.leaf({past, channels, sequences});
    Tensor x = ggml_transpose(g, g.leaf({channels, tokens, sequences}));
    x = g.packed(g.then(ggml_concat(g, history, x, 0)));
    if (!g.random.one_in(3)) {
        const int64_t first = tokens - (g.random.one_in(4) ? 1 : 0);
        g.g.expand(ggml_cpy(
            g, ggml_view_3d(g, x, past, channels, sequences, x->nb[1], x->nb[2], first * x->nb[0]),
            cache));
    }
    x = g.then(ggml_ssm_conv(g, x, g.leaf({past + 1, channels})));
    if (g.random.one_in(2)) {
        g.unary(GGML_UNARY_OP_SILU, x);
    }
}

void delta_net(Grower& g) {
    const int64_t width = g.random.one_of({6, 16});
    const int64_t heads = 2;
    const int64_t tokens = g.random.one_of({1, 2, 9});
    const int64_t sequences = g.random.between(1, 2);
    const int64_t size = width * width * heads;
    const int64_t first = g.random.between(0, 2);
    Tensor cache = g.g.state(GGML_TYPE_F32, {size, 3});
    Tensor places = g.g.indices(
        {sequences}, [=](int64_t i, Random&) { return static_cast<float>((first + i) % 3); });
    Tensor state = g.packed(g.then(ggml_get_rows(g, cache, places)));
    const auto series = [&](int64_t columns, const Fill& fill) {
        return g.leaf({columns, heads, tokens, sequences}, fill);
    };
    Tensor query = series(width, uniform());
    Tensor key = series(width, uniform(-0.25F, 0.25F));
    Tensor value = series(width, uniform());
    Tensor gate = series(g.random.one_in(4) ? width : 1, uniform(-1, 0));
    Tensor rate = series(1, uniform(0, 1));
    Tensor result = g.keep(
        ggml_gated_delta_net(g, query, key, value, gate, rate,
                             g.keep(ggml_reshape_4d(g, state, width, width, heads, sequences)), 1));
    const auto new_state = [&] {
        return ggml_view_1d(g, result, size * sequences, ggml_nbytes(value));
    };
    g.g.expand(
        ggml_cpy(g, new_state(),
                 ggml_view_1d(g, cache, size * sequences, g.random.between(0, 1) * cache->nb[1])));
    g.scale(g.keep(ggml_view_1d(g, result, ggml_nelements(value), 0)));
    if (g.random.one_in(4)) {
        g.then(ggml_neg(g, new_state()));
    }
}

} // namespace hexloom::test
