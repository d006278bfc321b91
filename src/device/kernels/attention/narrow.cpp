// A lane is a column of a head. Each query has a row of `pitch` floats in `queries` and in
// `outputs`; the last two floats of an output row are its highest score and its total weight. The
// workspace holds such a row for each query and segment.

#include "device/kernels/attention/attention.h"
#include "device/kernels/kernels.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

class NarrowTask : Attention {
public:
    NarrowTask(const Attention& attention, uint32_t task)
        : Attention(attention), segments_(ceil_div(key.shape(1), params.segment_keys)),
          segment_(task % segments_), team_(task / segments_) {
        const uint32_t teams_per_token = ceil_div(key.shape(2), params.heads_per_task);
        first_kv_head_ = team_ % teams_per_token * params.heads_per_task;
        kv_heads_ = smaller(params.heads_per_task, key.shape(2) - first_kv_head_);
        token_ = team_ / teams_per_token % query.shape(1);
        sequence_ = team_ / teams_per_token / query.shape(1);
    }

    void run() {
        begin();
        // Pieces count through KV heads, then keys and values, then blocks: that is the order of
        // a cache in memory.
        const uint32_t start = segment_ * params.segment_keys;
        const uint32_t keys = smaller(params.segment_keys, key.shape(1) - start);
        const auto first_key = [&](uint32_t i) {
            return start + i / kv_heads_ / 2 * params.key_block;
        };
        const auto is_value = [&](uint32_t i) { return i / kv_heads_ % 2 != 0; };
        const auto piece_at = [&](uint32_t i) {
            if (i % (2 * kv_heads_) == 0) {
                live_ = is_live(first_key(i));
            }
            return live_ ? block_of(is_value(i) ? value : key, first_key(i),
                                    first_kv_head_ + i % kv_heads_, sequence_)
                         : Piece{};
        };
        const auto use = [&](uint32_t i, Piece piece) {
            if (piece.rows == 0) {
                return;
            }
            const Tensor& cache = is_value(i) ? value : key;
            const uint32_t first_query = i % kv_heads_ * group;
            const size_t ahead = params.key_block * piece.stride;
            if (cache.type() == Type::F16 && cache.shape(0) % lanes == 0) {
                visit<Type::F16>(is_value(i), first_key(i), first_query, piece, ahead);
            } else {
                piece.data = reinterpret_cast<const uint8_t*>(expand(cache, piece, ahead));
                piece.stride = params.pitch * sizeof(float);
                visit<Type::F32>(is_value(i), first_key(i), first_query, piece, 0);
            }
        };
        stream(call, params.stream, ceil_div(keys, params.key_block) * 2 * kv_heads_, piece_at,
               use);
        finish();
    }

private:
    [[nodiscard]] uint32_t queries() const { return kv_heads_ * group; }
    [[nodiscard]] uint32_t head_of(uint32_t q) const { return first_kv_head_ * group + q; }
    [[nodiscard]] float* row_of(Region region, size_t q) const {
        return call.scratch(region) + q * params.pitch;
    }
    [[nodiscard]] float* scores_of(size_t q) const {
        return call.scratch(params.scores) + q * align_up(params.key_block, lanes);
    }
    [[nodiscard]] float& highest(float* row) const { return row[params.pitch - 2]; }
    [[nodiscard]] float& total(float* row) const { return row[params.pitch - 1]; }

    void begin() const {
        const F32 scale = query_scale();
        for (uint32_t q = 0; q < queries(); ++q) {
            const auto* from =
                reinterpret_cast<const float*>(query.row(token_, head_of(q), sequence_));
            float* to = row_of(params.queries, q);
            for_vectors(query.shape(0), [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
                store(to + at, load(from + at, count) * scale);
            });
            fill(row_of(params.outputs, q), params.pitch, 0);
            highest(row_of(params.outputs, q)) = lowest_score;
        }
    }

    [[nodiscard]] bool is_live(uint32_t first_key) const {
        for (uint32_t q = 0; mask && q < (mask.shape(2) == 1 ? 1 : queries()); ++q) {
            const uint8_t* row = mask_at(first_key, token_, head_of(q), sequence_);
            if (masking(row, keys_from(first_key)) != Masking::Dead) {
                return true;
            }
        }
        return !mask;
    }

    template <Type T>
    void visit(bool values, uint32_t first_key, uint32_t first_query, const Piece& piece,
               size_t ahead) const {
        if (values) {
            accumulate<T>(first_query, piece, ahead);
            return;
        }
        for (uint32_t top = 0; top < piece.rows; top += 4) {
            const uint8_t* rows[4];
            for (uint32_t i = 0; i < 4; ++i) {
                rows[i] = piece.data + smaller(top + i, piece.rows - 1) * piece.stride;
            }
            dot_products<T>(
                rows, align_up(key.shape(0), lanes), group,
                [&](uint32_t q) HEXLOOM_LAMBDA { return row_of(params.queries, first_query + q); },
                [&](uint32_t q, F32 four)
                    HEXLOOM_LAMBDA { store(scores_of(first_query + q) + top, four, 4); },
                ahead);
        }
        for (uint32_t q = first_query; q < first_query + group; ++q) {
            weigh(q, first_key, piece.rows);
        }
    }

    /// Turns scores into weights, and rescales the output if one of them is the highest so far.
    void weigh(uint32_t q, uint32_t first_key, uint32_t keys) const {
        float* scores = scores_of(q);
        float* row = row_of(params.outputs, q);
        auto* bias = call.scratch(params.bias);
        if (mask) {
            to_floats(Type::F16, mask_at(first_key, token_, head_of(q), sequence_), 2, keys, bias);
        }
        const F32 scale = mask_scale(head_of(q));
        F32 top = highest(row);
        for_vectors(keys, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
            F32 score = load(scores + at, count);
            score = params.softcap != 0 ? capped(score) : score;
            score = mask ? fma(max(masked_score, load(bias + at, count)), scale, score) : score;
            score = first_lanes_or(score, count, masked_score);
            store(scores + at, score);
            top = max(score, top);
        });
        top = lane_max(top);
        if (first_lane(top) != highest(row)) {
            const F32 kept = exp2(highest(row) - top);
            transform(row, row, value.shape(0), [&](F32 x) HEXLOOM_LAMBDA { return x * kept; });
            total(row) *= first_lane(kept);
            highest(row) = first_lane(top);
        }
        F32 sum = 0.0F;
        for (uint32_t at = 0; at < keys; at += lanes) {
            const F32 weight = exp2(load(scores + at) - top);
            store(scores + at, weight);
            sum = sum + weight;
        }
        total(row) += first_lane(lane_sum(sum));
    }

    template <Type T>
    void accumulate(uint32_t first_query, const Piece& piece, size_t ahead) const {
        in_blocks<2, 1>(group, [&]<int Queries>(Constant<Queries>, uint32_t q) HEXLOOM_LAMBDA {
            const auto columns = [&]<int Vectors>(Constant<Vectors>, size_t vector) HEXLOOM_LAMBDA {
                accumulate<T, Queries, Vectors>(first_query + q, vector * lanes, piece,
                                                q == 0 ? ahead : 0);
            };
            in_blocks<4, 1>(ceil_div(value.shape(0), lanes), columns);
        });
    }

    template <Type T, int Queries, int Vectors>
    HEXLOOM_INLINE void accumulate(uint32_t first_query, size_t left, const Piece& piece,
                                   size_t ahead) const {
        F32 sums[Queries][Vectors];
        const float* weights[Queries];
        const auto each = [&](const auto& body) HEXLOOM_LAMBDA {
            unrolled<Queries * Vectors>([&](uint32_t i) HEXLOOM_LAMBDA {
                const uint32_t q = i / Vectors;
                const size_t v = i % Vectors;
                body(sums[q][v], row_of(params.outputs, first_query + q) + left + v * lanes);
            });
        };
        unrolled<Queries>([&](uint32_t q)
                              HEXLOOM_LAMBDA { weights[q] = scores_of(first_query + q); });
        each([](F32& sum, const float* place) HEXLOOM_LAMBDA { sum = load(place); });
        const uint8_t* row = piece.data + row_bytes(T, left);
        for (size_t k = 0; k < piece.rows; ++k, row += piece.stride) {
            prefetch(row, ahead, row_bytes(T, Vectors * lanes));
            unrolled<Vectors>([&](size_t v) HEXLOOM_LAMBDA {
                const F32 values = load_as<T>(row, v * lanes);
                unrolled<Queries>([&](int q) HEXLOOM_LAMBDA {
                    sums[q][v] = fma(values, weights[q][k], sums[q][v]);
                });
            });
        }
        each([](F32 sum, float* place) HEXLOOM_LAMBDA { store(place, sum); });
    }

    [[nodiscard]] float* saved(uint32_t q, size_t segment) const {
        const size_t row =
            (size_t{sequence_} * query.shape(1) + token_) * query.shape(2) + head_of(q);
        return reinterpret_cast<float*>(call.workspace()) +
               (row * segments_ + segment) * params.pitch;
    }

    /// Joins the segments of one query, always in their order.
    void merge(uint32_t q, float* row) const {
        fill(row, params.pitch, 0);
        highest(row) = lowest_score;
        for (uint32_t segment = 0; segment < segments_; ++segment) {
            highest(row) = larger(highest(row), highest(saved(q, segment)));
        }
        for (uint32_t segment = 0; segment < segments_; ++segment) {
            float* part = saved(q, segment);
            const F32 share = exp2(highest(part) - highest(row));
            for (uint32_t at = 0; at < value.shape(0); at += lanes) {
                store(row + at, fma(load(part + at), share, load(row + at)));
            }
            total(row) += total(part) * first_lane(share);
        }
    }

    void finish() const {
        for (uint32_t q = 0; segments_ > 1 && q < queries(); ++q) {
            __builtin_memcpy(saved(q, segment_), row_of(params.outputs, q),
                             params.pitch * sizeof(float));
        }
        if (segments_ > 1 && !call.arrives_last(team_, segments_)) {
            return;
        }
        for (uint32_t q = 0; q < queries(); ++q) {
            float* row = row_of(params.outputs, q);
            if (segments_ > 1) {
                merge(q, row);
            }
            const F32 factor = normaliser(head_of(q), highest(row), total(row));
            transform(row, reinterpret_cast<float*>(output.row(head_of(q), token_, sequence_)),
                      value.shape(0), [&](F32 x) HEXLOOM_LAMBDA { return x * factor; });
        }
    }

    uint32_t segments_;
    uint32_t segment_;
    uint32_t team_; ///< the tasks that differ only in their segment
    uint32_t first_kv_head_;
    uint32_t kv_heads_;
    uint32_t token_;
    uint32_t sequence_;
    bool live_ = false;
};

} // namespace

void narrow_attention(const Attention& attention, uint32_t task) {
    NarrowTask(attention, task).run();
}

void attention_kernel(Call& call) {
    const Attention attention(call);
    for (uint32_t task = 0; call.next(task);) {
        (attention.params.wide != 0 ? wide_attention : narrow_attention)(attention, task);
    }
}

} // namespace hexloom::HEXLOOM_ISA
