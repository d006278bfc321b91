#include "host/kernels/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace hexloom {
namespace {

/// Floats in a row, up to which a block of the most keys fits a first-level cache.
constexpr uint32_t widest_for_whole_blocks = 160;

Result<Solved<NoPlan>> solve_ranks(const Op& op, const RankKeysOp& params,
                                   const Machine& /*machine*/) {
    const uint64_t words = op.operands[params.mask].shape[0] * ranking_arrays;
    return Solved<NoPlan>{{.phases = {1}, .workspace_bytes = words * sizeof(uint32_t)}};
}

void price_ranks(const Params<RankKeysOp, NoPlan>& params, Terms& terms) {
    terms.add("vector", real(terms.op.operands[params.mask].elements()) / vector_floats, {30});
}

/// A token sees 57 neighbouring cells, from cell 3 on: so says the start of its KeyRanks.
void try_ranks(Trial& trial) {
    constexpr uint64_t cells = 70;
    auto& rank = trial.begin<RankKeysOp>("ranking keys");
    rank.mask = trial.input(Type::F16, {cells, 1, 1, 1}, [](const Shape& at) {
        return at[0] >= 3 && at[0] < 60 ? 0 : -INFINITY;
    });
    rank.ranks = trial.result({sizeof(KeyRanks) / 4 + most_periods(cells), 1, 1, 1},
                              Numbers{0, 57, 3}, 0, Type::I32);
    rank.order = trial.result({cells, 1, 1, 1}, Numbers{}, 0, Type::I32);
}

} // namespace

KeyBlocks AttentionShape::blocks(const Machine& machine) const {
    // One more vector than a head needs: it spreads rows over cache sets, and has room for a
    // query's statistics.
    const auto pitch = static_cast<uint32_t>(align_up(std::max(key.shape[0], value.shape[0]), 32) +
                                             std::max(16U, machine.vector_bytes / 4));
    return {.key_block = pitch <= widest_for_whole_blocks ? max_ranked_block : max_ranked_block / 2,
            .segment_keys = slot_period,
            .pitch = pitch};
}

uint64_t AttentionShape::most_segments(const KeyBlocks& plan) const {
    const bool straddles = ranked && plan.segment_keys != one_segment;
    return ceil_div(key.shape[1], plan.segment_keys) + (straddles ? 1 : 0);
}

void AttentionShape::take_cache_regions(const Machine& machine, bool expands, KeyBlocks& plan,
                                        ScratchLayout& scratch) const {
    const uint64_t widest =
        std::max(row_bytes(key.type, key.shape[0]), row_bytes(value.type, value.shape[0]));
    plan.stream = scratch.take_stream(machine, plan.key_block, widest);
    plan.expanded =
        scratch.take("expanded", expands ? uint64_t{plan.key_block} * plan.pitch * 4 : 0);
}

void AttentionShape::finish(const Machine& machine, uint32_t key_block, Work& work) const {
    work.multiply_adds = query.rows() * key.shape[1] * (key.shape[0] + value.shape[0]);
    work.task.keys = key_block;
    if (machine.split_attention) {
        work.split = {.team = work.counters > 0 ? work.phases.back() / work.counters : 1};
    }
}

double AttentionShape::visible_keys() const {
    const double all = real(key.shape[1]);
    return mask == nullptr ? all : all - (std::min(all, real(query.shape[1])) - 1) / 2;
}

void price_attention(const AttentionOp& params, double queries, const Executed& tile,
                     const Executed& product, Terms& terms) {
    const AttentionShape in(terms.op, params);
    const double widths = real(in.key.shape[0] + in.value.shape[0]);
    const double rows = real(in.query.rows());
    const double tokens = real(in.query.shape[1]);
    const double keys = in.visible_keys();
    const double tiles = keys * widths / tile_elements;
    terms.visible_share = keys / real(in.key.shape[1]);
    const char* cache = info(in.key.type).quantised() ? "quantised" : "float";
    terms.add(cache, "tile", std::ceil(rows / queries) * tiles, tile);
    terms.add("product", rows * tiles / matrix_side, product);
    terms.add("score", rows * keys / vector_floats, {30});
    if (queries > real(in.group) && in.mask != nullptr) { // masked keys in a visible block
        terms.add("diagonal", rows * std::min(real(terms.work.task.keys), tokens) / vector_floats,
                  {5});
    }
    terms.add("query", rows, {100});
    terms.add("output", rows * widths / vector_floats, {10});
    terms.add("task", real(terms.work.phases.back()), {500});
}

void try_attention(Trial& trial, uint64_t tokens, uint64_t keys, Type cache, bool biased,
                   double tolerance, uint64_t heads) {
    constexpr uint64_t width = 64;
    constexpr float scale = 0.25F;
    auto& attention = trial.begin<AttentionOp>("attention");
    const Known query = trial.random({width, tokens, heads, 1});
    const Known key = trial.random({width, keys, 1, 1}, cache);
    // The mask hides each fifth key, whose values are far larger than the others.
    const Known value = trial.input(cache, key.shape, [&](const Shape& at) {
        return trial.draw(16, at[1] % 5 == 0 ? 64 : 0.25);
    });
    const Known mask = trial.input(Type::F16, {keys, tokens, 1, 1}, [&](const Shape& at) {
        return at[0] % 5 == 0 || at[0] + tokens > keys + at[1] ? -INFINITY
                                                               : trial.draw(biased ? 4 : 0, 0.25);
    });
    Numbers right(tokens * heads * width);
    for (size_t row = 0; row < tokens * heads; ++row) {
        const double* own = query.row(row / heads, row % heads);
        const std::span output(&right[row * width], width);
        double total = 0;
        for (size_t k = 0; k < keys; ++k) {
            const double weight =
                std::exp(std::transform_reduce(own, own + width, key.row(k), 0.0) * scale +
                         mask(k, row / heads));
            total += weight;
            for (size_t i = 0; i < width; ++i) {
                output[i] += weight * value(i, k);
            }
        }
        std::ranges::for_each(output, [&](double& x) { x /= total; });
    }
    attention = {.query = query,
                 .key = key,
                 .value = value,
                 .mask = mask,
                 .output = trial.result({width, heads, tokens, 1}, std::move(right), tolerance),
                 .scale = scale};
}

Result<> check_op(const Op& op, const AttentionOp& params, const Machine& machine) {
    if (machine.attention == Ceiling::Refuse) {
        return error("FA_SELECT is 0");
    }
    const AttentionShape in(op, params);
    if (in.query.type != Type::F32 || !in.query.dense_rows() ||
        !op.operands[params.output].dense_rows()) {
        return error("its queries or results are not rows of f32");
    }
    for (const View* cache : {&in.key, &in.value}) {
        if ((!is_float(cache->type) && !info(cache->type).quantised()) || !cache->dense_rows()) {
            return error("its cache is transposed, or not of a float or quantised type");
        }
    }
    if (in.key.shape[2] != in.value.shape[2]) {
        return error("keys and values have different numbers of heads");
    }
    if (in.mask != nullptr && (in.mask->type != Type::F16 || !in.mask->dense_rows())) {
        return error("its mask is not rows of f16");
    }
    return Done{};
}

template <> Definition<RankKeysKernel> define() {
    return {"rank-keys", "Numbers the keys of a shared cache by their age.", solve_ranks,
            price_ranks, try_ranks};
}

} // namespace hexloom
