// Attention for one token on the matrix unit. The vector unit adds only 32 floats a packet, which
// would take twice as long as the cache takes to arrive.
//
// A task takes a segment of the cache for up to 32 query heads, and a lane is a head. The rows of
// all their KV heads are multiplied as one, by queries that are zero outside their own KV head:
//
//   scores [keys x heads]   = K [keys x KV heads * width] . Q [KV heads * width x heads]
//   means  [heads x KV heads * width] = P [heads x keys] . V [keys x KV heads * width]
//
// Of the means, each head keeps its own KV head's columns. A block's weights are scaled to a sum of
// one, so a mean is in the range of the values, and is as exact as they are. Blocks, and then
// segments, are joined in F32.

#include "device/kernels/attention/hmx/cache_rows.h"
#include "device/kernels/attention/hmx/segments.h"
#include "device/kernels/matmul/hvx_gemv/weight_queue.h"
#include "device/simd/nonfinite.h"
#include "device/simd/npu_extras.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// A head's query, and its weights, are scaled to a sum of magnitudes below 2^sum_bits. The unit
/// divides by that again, so a result saturates only if an operand is not finite.
constexpr int sum_bits = 14;

/// 2^((x - top) * factor) for x up to `top`, within 2e-4, which a half cannot tell.
HEXLOOM_INLINE F32 rough_exp2(F32 x, F32 top, F32 factor) {
    const U32 fixed = larger_as<I32>(bits(257.0F), bits(fma(x - top, factor, exp2_fixed_zero)));
    return abs(minus_exp2_of_fixed(from_bits(fixed)));
}

/// What the mask leaves of a block.
struct LiveKeys {
    uint32_t count = 0; ///< up to the last that is not masked
    bool biased = false;
};

class Decode : Attention {
public:
    explicit Decode(const Call& of) : Attention(of) {}

    void run(uint32_t task) {
        if (task - team_ * plan_.segments >= plan_.segments || heads_ == 0) {
            join_team(task / plan_.segments);
        }
        const uint32_t start = (task - team_ * plan_.segments) * params.segment_keys;
        const uint32_t end = smaller(start + params.segment_keys, key.shape(1));
        const uint32_t pieces = 2 * ceil_div(end - start, params.key_block);
        partial_ = partial_of(call, task);
        partial_->highest = lowest_score;
        partial_->total = 0.0F;
        started_ = false;

        // Pieces are a block's keys and then its values, and are requested one ahead.
        LiveKeys live[2];
        const auto first_key = [&](uint32_t i)
                                   HEXLOOM_LAMBDA { return start + i / 2 * params.key_block; };
        const auto piece_at = [&](uint32_t i) {
            if (i % 2 == 0) {
                live[i / 2 % 2] =
                    live_keys(first_key(i), smaller(params.key_block, end - first_key(i)));
            }
            Piece piece = caches_[i % 2];
            piece.data += first_key(i) * piece.stride;
            piece.rows = live[i / 2 % 2].count;
            return piece;
        };
        stream(call, params.stream, pieces, piece_at, [&](uint32_t i, const Piece& piece) {
            if (i + 1 == pieces) {
                call.weight_queue().fill(call.index());
            }
            if (piece.rows > 0) {
                use_block(piece, i % 2 != 0, first_key(i), live[i / 2 % 2].biased);
            }
        });
        if (call.arrives_last(team_, plan_.segments)) {
            merge_segments(*this, team_, {first_head_, heads_}, token_, sequence_);
        }
    }

private:
    [[nodiscard]] uint32_t value_vectors() const { return value.shape(0) / lanes; }
    [[nodiscard]] const uint16_t* mask_from(uint32_t first_key) const {
        return reinterpret_cast<const uint16_t*>(mask_at(first_key, token_, 0, sequence_));
    }

    /// A team is the tasks that differ only in their segment.
    void join_team(uint32_t team) {
        team_ = team;
        const uint32_t row = team / plan_.teams_per_token;
        const uint32_t first_kv_head = (team - row * plan_.teams_per_token) * plan_.heads_per_task;
        sequence_ = row / query.shape(1);
        token_ = row - sequence_ * query.shape(1);
        kv_heads_ = smaller(plan_.heads_per_task, key.shape(2) - first_kv_head);
        first_head_ = first_kv_head * group;
        heads_ = kv_heads_ * group;
        for (int i = 0; i < 2; ++i) {
            caches_[i] = rows_of(i == 0 ? key : value, {}, first_kv_head, sequence_);
            caches_[i].row_bytes *= kv_heads_;
        }
        has_queries_ = false;
    }

    [[nodiscard]] LiveKeys live_keys(uint32_t first_key, uint32_t count) const {
        if (!mask) {
            return {count, false};
        }
        const uint16_t* halves = mask_from(first_key);
        const bool whole_words = (reinterpret_cast<uintptr_t>(halves) | count * 2) % 8 == 0;
        const Masking masking =
            whole_words ? MaskBits<uint64_t>::masking(halves, count) : masking_of(halves, count);
        if (masking != Masking::Mixed) {
            return {masking == Masking::Clear ? count : 0, false};
        }
        while (halves[count - 1] == masked_half) {
            --count;
        }
        return {count, true};
    }

    __attribute__((noinline)) void pack_queries() {
        constants_in(tiles_).write(sum_bits, TileFormat::ExactHalves, true);
        const uint8_t* rows[lanes];
        Lanes slopes(log2_e);
        alignas(vector_bytes) uint32_t kv_head_of[lanes] = {};
        for (uint32_t head = 0, kv_head = 0, within = 0; head < heads_; ++head) {
            rows[head] = query.row(token_, first_head_ + head, sequence_);
            kv_head_of[head] = kv_head;
            means_at_[head] = kv_head * value_vectors() * vectors_per_tile + head % 16;
            if (++within == group) {
                within = 0;
                ++kv_head;
            }
            if (params.max_bias > 0) {
                slopes.at[head] = mask_scale(first_head_ + head);
            }
        }
        slopes_ = slopes.vector();
        const uint32_t width = key.shape(0);
        auto* columns = call.scratch<F32>(params.scores);
        transpose_to_floats(Type::F32, rows, heads_, width, lanes,
                            reinterpret_cast<float*>(columns));
        F32 magnitude = 0.0F;
        for (uint32_t column = 0; column < width; column += 2) {
            magnitude = magnitude + (abs(columns[column]) + abs(columns[column + 1]));
        }
        const PowerScale<sum_bits - 1> scale(magnitude);
        score_factor_ = scale.up * (query_scale() * (1 << sum_bits));
        auto* halves = reinterpret_cast<U32*>(columns);
        for (size_t pair = 0; pair < width / 2; ++pair) {
            halves[pair] =
                scaled_halves({columns[2 * pair], columns[2 * pair + 1]}, {scale.down, scale.down});
        }
        if (has_alternate_columns(key)) {
            const U32* from = halves;
            halves += width / 2;
            for (size_t i = 0; i < width / 4; ++i) {
                const VectorPair apart = swap_runs<2>(from[2 * i], from[2 * i + 1]);
                U32* even = halves + i + i / vectors_per_tile * vectors_per_tile;
                even[0] = apart.first;
                even[vectors_per_tile] = apart.second;
            }
        }
        U32* to = vectors_of(tiles_ + HmxDecodePlan::queries_at);
        for (uint32_t kv_head = 0; kv_head < kv_heads_; ++kv_head) {
            const U32 own = words_of(read_aligned<U32>(kv_head_of) == kv_head);
            for (size_t pair = 0; pair < width / 2; pair += 8, to += 8) {
                unrolled<8>([&](size_t i) HEXLOOM_LAMBDA { to[i] = halves[pair + i] & own; });
            }
        }
        has_queries_ = true;
    }

    void use_block(const Piece& piece, bool values, uint32_t first_key, bool biased) {
        const uint16_t* halves = biased ? mask_from(first_key) : nullptr;
        const Tensor& cache = values ? value : key;
        const CacheRows rows{cache.type(), piece, kv_heads_ * cache.shape(0)};
        rows.pad();
        // A masked cell may hold anything, and zero times infinity is not zero.
        for (uint32_t row = 0; biased && row < piece.rows; ++row) {
            if (halves[row] == masked_half) {
                rows.clear(row);
            }
        }
        const uint32_t key_tiles = ceil_div(piece.rows, matrix_side);
        const uint32_t column_tiles = rows.columns / matrix_side;
        const uint32_t row_tiles = align_up(column_tiles, 2);
        Tile* packed = tiles_ + plan_.packed_at;
        const float factor = rows.to_tiles(packed, values ? 1 : row_tiles, values ? key_tiles : 1,
                                           has_alternate_columns(cache));
        if (!has_queries_) {
            pack_queries();
        }
        const Conversion* conversion = constants_in(tiles_).conversions;
        Tile* sums = tiles_ + plan_.sums_at;
        if (values) {
            call.multiply_tiles({.format = TileFormat::Halves,
                                 .left = {tiles_ + plan_.weights_at},
                                 .right = {packed, key_tiles},
                                 .sums = sums,
                                 .rows = 1,
                                 .columns = column_tiles,
                                 .depth = key_tiles,
                                 .conversions = conversion});
            started_ ? add_means<true>(factor) : add_means<false>(factor);
        } else {
            call.multiply_tiles({.format = TileFormat::ExactHalves,
                                 .left = {packed, row_tiles},
                                 .right = {tiles_ + HmxDecodePlan::queries_at},
                                 .sums = sums,
                                 .rows = key_tiles,
                                 .columns = 1,
                                 .depth = column_tiles,
                                 .conversions = conversion,
                                 .undo = &constants_in(tiles_).undo});
            weigh(piece.rows, halves, factor);
        }
    }

    /// Turns the unit's scores into the tiles of the weights, and notes the block's share.
    __attribute__((noinline)) void weigh(uint32_t keys, const uint16_t* halves, float key_factor) {
        const uint32_t padded = align_up(keys, matrix_side);
        const U32* __restrict high = vectors_of(tiles_ + plan_.sums_at);
        const U32* __restrict low = high + padded / 2;
        F32* __restrict scores = call.scratch<F32>(params.scores);
        F32 top = masked_score;
        U32 largest{};
        constexpr int some = 8;
#pragma GCC unroll 1
        for (size_t pair = 0; pair < padded / 2; pair += some / 2) {
            FloatPair twos[some / 2];
            unrolled<some / 2>([&](size_t i) HEXLOOM_LAMBDA {
                twos[i] = sum_of_halves(high[pair + i], low[pair + i]);
                see_halves(largest, high[pair + i]);
            });
            const auto higher = [&](size_t i) HEXLOOM_LAMBDA {
                scores[2 * (pair + i)] = twos[i].even;
                scores[2 * (pair + i) + 1] = twos[i].odd;
                return max(twos[i].even, twos[i].odd);
            };
            top = max(max(max(higher(0), higher(1)), max(higher(2), higher(3))), top);
        }
        // Usually the scores only need a positive factor, which can wait for the exponential.
        F32 factor = key_factor != 1 ? score_factor_ * key_factor : score_factor_;
        if (halves != nullptr || keys < padded || params.softcap != 0 || !(params.scale > 0)) {
            top = apply_bias(scores, keys, halves, factor);
            factor = 1.0F;
        }
        F32 sum = 0.0F;
#ifdef __HVX__
#pragma clang loop pipeline(disable) // its stages would move qfloats between registers
#endif
#pragma GCC unroll 1
        for (size_t at = 0; at < padded; at += some) {
            F32 weights[some];
            store_group<some>(scores + at, 1, [&](size_t i) HEXLOOM_LAMBDA {
                return weights[i] = rough_exp2(scores[at + i], top, factor);
            });
            const auto two = [&](size_t i) HEXLOOM_LAMBDA {
                return unrounded_sum(weights[i], weights[i + 1]);
            };
            sum = rounded((two(0) + two(2)) + (two(4) + two(6)) + sum);
        }
        const F32 scale = F32(1 << (sum_bits - 1)) / sum;
        for (uint32_t tile = 0; tile < padded / matrix_side; ++tile) {
            transpose_weights(scores + size_t{tile} * matrix_side, scale,
                              tiles_[plan_.weights_at + tile]);
        }
        block_top_ = top * factor;
        block_total_ = select((words_of(bits_as<U16>(largest) >= uint16_t{saturated_half}) != 0) |
                                  is_nonfinite(score_factor_),
                              not_a_number, sum);
    }

    /// Scales the scores, and applies the cap and the mask. Gives the highest.
    F32 apply_bias(F32* __restrict scores, uint32_t keys, const uint16_t* halves,
                   F32 factor) const {
        alignas(vector_bytes) float bias[max_decode_keys];
        if (halves != nullptr) {
            to_floats(Type::F16, reinterpret_cast<const uint8_t*>(halves), 2, keys, bias);
        } else {
            fill(bias, keys, 0);
        }
        if (params.softcap != 0) {
            for (size_t at = 0; at < keys; ++at) {
                scores[at] = capped(scores[at] * factor);
            }
            factor = 1.0F;
        }
        F32 top = masked_score;
        for (size_t at = 0; at < keys; ++at) {
            scores[at] = fma(max(masked_score, bias[at]), slopes_, scores[at] * factor);
            top = max(scores[at], top);
        }
        for (size_t at = keys; at % matrix_side != 0; ++at) {
            scores[at] = masked_score;
        }
        return top;
    }

    /// Makes a left tile of 32 keys' weights, whose rows 2i and 2i + 1 are heads i and i + 16. Each
    /// interleaving moves one bit of the key from the vector's number to the lane's, and one bit of
    /// the head the other way.
    static void transpose_weights(const F32* weights, F32 scale, Tile& tile) {
        U32 vectors[vectors_per_tile];
        unrolled<vectors_per_tile>([&](int i) HEXLOOM_LAMBDA {
            vectors[i] = scaled_halves({weights[i], weights[i + 16]}, {scale, scale});
        });
        unrolled<5>([&](int stage) HEXLOOM_LAMBDA {
            const int bit = 8 >> stage % 4;
            unrolled<vectors_per_tile / 2>([&](int pair) HEXLOOM_LAMBDA {
                const int i = pair / bit * 2 * bit + pair % bit;
                const VectorPair both = interleave_halves(vectors[i], vectors[i + bit]);
                vectors[i] = both.first;
                vectors[i + bit] = both.second;
            });
        });
        unrolled<vectors_per_tile>([&](int head) HEXLOOM_LAMBDA {
            vectors_of(&tile)[head] = vectors[head % 2 * 8 + head / 2];
        });
    }

    /// Joins a block's means with the sums so far.
    template <bool Adds> __attribute__((noinline)) void add_means(float value_factor) {
        const auto [highest, kept, share] = SegmentMerge(partial_->highest, block_top_);
        const F32 added = block_total_ * share;
        partial_->highest = highest;
        partial_->total = keep_nonfinite(larger_magnitude(abs(block_total_), partial_->total),
                                         fma(partial_->total, kept, added));
        const Lanes keep(kept);
        const Lanes gain(added * (2 * value_factor)); // the weights had a sum of one half
        const size_t count = value_vectors();
        F32* __restrict sums = partial_->sums();
        const U32* __restrict means = vectors_of(tiles_ + plan_.sums_at);
        I32 largest{};
        // Their halves are all the low ones of their words, or all the high ones.
        in_blocks<4, 1>(heads_, [&]<int N>(Constant<N>, size_t first) HEXLOOM_LAMBDA {
            const uint32_t shift = first / 16 * 16;
            const U32* from[N];
            F32 gained[N];
            F32 stays[N];
            unrolled<N>([&](size_t i) HEXLOOM_LAMBDA {
                from[i] = means + means_at_[first + i];
                gained[i] = gain.at[first + i];
                stays[i] = keep.at[first + i];
            });
            F32* to = sums + first * count;
#ifdef __HVX__
#pragma clang loop pipeline(disable) // its stages would move qfloats between registers
#endif
#pragma GCC unroll 1
            for (size_t v = 0; v < count; ++v, ++to) {
                store_group<N>(to, count, [&](size_t i) HEXLOOM_LAMBDA {
                    const U32 mean = from[i][v * vectors_per_tile] >> shift;
                    largest = lane_larger(largest, bits_as<I32>(mean & 0x7FFFU));
                    const Unrounded term = product(rounded(finite_half(mean, false)), gained[i]);
                    return rounded(Adds ? term + product(to[i * count], stays[i]) : term);
                });
            }
        });
        started_ = true;
        if (any_lane(words_of(largest) >= saturated_half)) {
            mark_nonfinite_heads();
        }
    }

    /// A head that has met a value that is not finite gets a total of NaN.
    __attribute__((noinline)) void mark_nonfinite_heads() const {
        Lanes totals(partial_->total);
        for (uint32_t head = 0; head < heads_; ++head) {
            const U32* means = vectors_of(tiles_ + plan_.sums_at) + means_at_[head];
            for (size_t i = 0; i < value_vectors(); ++i) {
                const U32 mean = means[i * vectors_per_tile] >> head / 16 * 16;
                if (any_lane((mean & 0x7FFFU) >= saturated_half)) {
                    totals.at[head] = not_a_number;
                }
            }
        }
        partial_->total = totals.vector();
    }

    const HmxDecodePlan& plan_ = call.params<DecodeHmxKernel>();
    Tile* tiles_ = first_tile_from(call.scratch<uint8_t>(plan_.tiles));

    // The team at hand.
    uint32_t team_ = 0;
    uint32_t token_ = 0;
    uint32_t sequence_ = 0;
    uint32_t kv_heads_ = 0;
    uint32_t first_head_ = 0;
    uint32_t heads_ = 0;
    Piece caches_[2]; ///< from the first key on
    bool has_queries_ = false;
    F32 score_factor_; ///< from the unit's results to scores
    F32 slopes_;
    uint32_t means_at_[lanes]; ///< each head's first vector, among the results

    // The task and the block at hand.
    Partial* partial_ = nullptr;
    bool started_ = false;
    F32 block_top_;
    F32 block_total_;
};

} // namespace

template <> void kernel<DecodeHmxKernel>(Call& call) {
    Decode decode(call);
    for (uint32_t task = 0; call.next(task);) {
        decode.run(task);
    }
    call.weight_queue().fill(call.index());
}

} // namespace hexloom::HEXLOOM_ISA
