#include "support/random/grower.h"

#include <algorithm>
#include <cmath>

namespace hexloom::test {
namespace {

Tensor root_of(Tensor tensor) { return tensor->view_src != nullptr ? tensor->view_src : tensor; }

bool is_writable(Tensor tensor) {
    return !std::string_view(root_of(tensor)->name).starts_with("weight");
}

} // namespace

int64_t Grower::width() { return random.one_in(24) ? 256 : random.one_of({8, 32, 32, 40, 64, 64}); }

Tensor Grower::leaf(const Dims& dims, const Fill& fill) {
    switch (random.between(0, 4)) {
    case 0: return g.weight(GGML_TYPE_F32, dims, fill);
    case 1: return g.state(GGML_TYPE_F32, dims, fill);
    default: return g.input(dims, fill);
    }
}

Tensor Grower::any() {
    if (pool_.empty() || random.one_in(8)) {
        const int64_t rows = random.one_in(16) ? 12 : random.between(1, 4);
        return pool_.emplace_back(
            leaf({width(), rows, random.one_of({1, 1, 1, 2, 3}), random.one_in(12) ? 2 : 1}));
    }
    return random.one_in(3) ? random.pick(pool_) : pool_.back();
}

Tensor Grower::packed(Tensor tensor) {
    // Some ops also look at the strides of axes of length one.
    const bool in_order = tensor->nb[2] == tensor->nb[1] * tensor->ne[1] &&
                          tensor->nb[3] == tensor->nb[2] * tensor->ne[2];
    return in_order && ggml_is_contiguous(tensor) ? tensor : keep(ggml_cont(g, tensor));
}

Tensor Grower::operand_for(Tensor tensor, bool same_shape) {
    std::vector<Tensor> fitting;
    std::ranges::copy_if(pool_, std::back_inserter(fitting), [&](Tensor old) {
        return same_shape ? ggml_are_same_shape(old, tensor) : ggml_can_repeat(old, tensor);
    });
    if (!fitting.empty() && random.one_in(2)) {
        return random.pick(fitting);
    }
    Dims dims(tensor->ne, tensor->ne + 4);
    if (!same_shape && !random.one_in(3)) {
        for (int64_t& size : dims) {
            size = random.one_of({size, size, int64_t{1}, size % 2 == 0 ? size / 2 : 1});
        }
    }
    return leaf(dims);
}

ggml_type Grower::weight_type(int64_t columns) {
    if (columns % 256 == 0 && random.one_in(2)) {
        return random.one_of({GGML_TYPE_Q4_K, GGML_TYPE_Q6_K});
    }
    if (columns % 32 == 0 && random.one_in(2)) {
        return random.one_of({GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q5_1});
    }
    return random.one_in(4) ? GGML_TYPE_F16 : GGML_TYPE_F32;
}

Tensor Grower::weight(ggml_type type, const Dims& dims) {
    const float size = 1.5F / std::sqrt(static_cast<float>(dims[0]));
    const Fill fill = uniform(-size, size);
    return random.one_in(6) ? g.input(dims, fill, type) : g.weight(type, dims, fill);
}

Tensor Grower::keep(Tensor node) {
    g.expand(node);
    if (node->type == GGML_TYPE_F32 && node->nb[0] == sizeof(float)) {
        pool_.push_back(node);
    }
    return node;
}

void Grower::disturb(Tensor node) {
    Tensor other = random.one_in(2) ? random.pick(pool_) : pool_[pool_.size() * 3 / 4];
    switch (random.between(0, 3)) {
    case 0: g.output(node); break;
    case 1: g.output(ggml_cont(g, other)); break; // which may take the memory of a dead input
    case 2: g.output(ggml_cont(g, node)); break;
    default:
        if (is_writable(other)) {
            const int64_t columns = random.one_in(2) ? other->ne[0] : 1;
            g.expand(ggml_scale_bias_inplace(g, ggml_view_1d(g, other, columns, 0), -1, 0.5F));
        }
    }
}

Tensor Grower::then(Tensor node) {
    keep(node);
    if (random.one_in(5)) {
        disturb(node);
    }
    if (random.one_in(10) && ggml_is_contiguous(node)) {
        return keep(ggml_reshape(g, ggml_reshape_1d(g, node, ggml_nelements(node)), node));
    }
    return node;
}

// ggml does not say what an op gives that overwrites a part of its other operand.
bool Grower::in_place(Tensor target, Tensor operand) {
    return random.one_in(4) && is_writable(target) &&
           (operand == nullptr || operand == target || root_of(operand) != root_of(target));
}

Tensor Grower::unary(ggml_unary_op op, Tensor x) {
    return then(in_place(x) ? ggml_unary_inplace(g, x, op) : ggml_unary(g, x, op));
}

Tensor Grower::scale(Tensor x) {
    x = packed(x);
    const float factor = random.real(-2, 2);
    const float bias = random.one_in(2) ? 0 : random.real(-1, 1);
    return then((in_place(x) ? ggml_scale_bias_inplace : ggml_scale_bias)(g, x, factor, bias));
}

Tensor Grower::binary(ggml_op op, Tensor x, Tensor operand) {
    if (op != GGML_OP_DIV && ggml_are_same_shape(x, operand) && random.one_in(2)) {
        std::swap(x, operand);
    }
    Tensor node = (in_place(x, operand) ? ggml_add_inplace : ggml_add)(g, x, operand);
    node->op = op;
    return then(node);
}

void Grower::finish() {
    std::vector<Tensor> unread = pool_;
    for (Tensor node : pool_) {
        for (Tensor source : node->src) {
            std::erase(unread, source != node ? source : nullptr);
        }
    }
    for (Tensor node : unread) {
        g.output(node);
    }
}

Build random_graph(std::vector<uint64_t> seeds) {
    return [seeds = std::move(seeds)](Builder& builder) {
        Grower grower(builder);
        for (const uint64_t seed : seeds) {
            builder.random = Random(seed);
            builder.random.pick(pattern_table())(grower);
        }
        grower.finish();
    };
}

} // namespace hexloom::test
