// A lane is a column of a head. Each query has a row of `pitch` floats in `queries` and in
// `outputs`; the last two floats of an output row are its highest score and its total weight. The
// workspace holds such a row for each query and segment.

#include "device/kernels/attention/vector/key_walk.h"
#include "device/simd/nonfinite.h"
#include "device/simd/subnormals.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

/// Bytes by which each of four rows is prefetched.
constexpr uint32_t stream_ahead = 1024;

/// Keys or values of some neighbouring KV heads. They are read four rows at a time.
struct Rows {
    const uint8_t* data;
    uint32_t count;
    size_t stride;
    size_t head_stride;
    uint32_t first_head; ///< within the task
    uint32_t heads;
    size_t ahead;
    const uint32_t* cells = nullptr; ///< of the rows, unless they are neighbours
    /// If some rows are masked, their mask. Each such row reads as row `stand_in`, which is live:
    /// its weight is zero, but it may hold anything, and zero times infinity is not zero.
    const uint8_t* mask = nullptr;
    uint32_t stand_in = 0;

    /// Takes a mask. False if it leaves no row.
    bool skip_masked(const uint8_t* halves) {
        mask = halves;
        for (stand_in = 0; stand_in < count && is_masked(mask, stand_in);) {
            ++stand_in;
        }
        return stand_in < count;
    }

    /// Calls visit(k, head, rows k to k + 3). A row past the end is the last one again.
    template <class Visit> HEXLOOM_INLINE void each_four(const Visit& visit) const {
        for (uint32_t k = 0; k < count; k += 4) {
            const uint8_t* four[4];
            unrolled<4>([&](uint32_t i) HEXLOOM_LAMBDA {
                uint32_t row = smaller(k + i, count - 1);
                row = mask != nullptr && is_masked(mask, row) ? stand_in : row;
                four[i] = data + (cells != nullptr ? cells[row] : row) * stride;
            });
            for (uint32_t head = first_head; head < first_head + heads; ++head) {
                visit(k, head, four);
                unrolled<4>([&](int i) HEXLOOM_LAMBDA { four[i] += head_stride; });
            }
        }
    }
};

class DecodeTask : Attention {
public:
    DecodeTask(const Attention& attention, uint32_t task)
        : Attention(attention), members_(ceil_div(key.shape(1), params.segment_keys)),
          member_(task % members_), team_(task / members_) {
        uint32_t rest = team_;
        kv_heads_ = take_block(rest, plan_.heads_per_task, key.shape(2));
        token_ = take_index(rest, query.shape(1));
        sequence_ = rest;
    }

    /// A team has a task for each segment of the cache. A window may straddle one more.
    void run() {
        const KeyRanks own = ranks_of(token_, sequence_);
        const uint32_t slots = own.first_slot % slot_period + own.end_slot - own.first_slot;
        segments_ = larger(1U, ceil_div(slots, params.segment_keys));
        if (member_ >= segments_) {
            return;
        }
        for (uint32_t segment = member_; segment < segments_; segment += members_) {
            begin();
            add_segment(segment);
            for (uint32_t q = 0; segments_ > 1 && q < queries(); ++q) {
                __builtin_memcpy(saved(q, segment), output_row(q), params.pitch * sizeof(float));
            }
        }
        if (segments_ == 1 || call.arrives_last(team_, smaller(members_, segments_))) {
            finish();
        }
    }

private:
    void add_segment(uint32_t segment) const {
        // Where F16 rows can be read in place, a piece has all of the task's heads: then the cache
        // is read in the order in which it lies. Pieces count through heads, keys and values,
        // blocks.
        const uint32_t turns = plan_.all_heads != 0 ? 1 : kv_heads_.count;
        KeyWalk walk(*this, token_, token_, sequence_, segment);
        KeyBlock blocks[2]; // the one at hand, and the next
        const auto is_value = [&](uint32_t i) { return i / turns % 2 != 0; };
        const auto rows_at = [&](uint32_t i, const KeyBlock& block) {
            return rows_of(is_value(i) ? value : key, block.rows(), kv_heads_.first + i % turns,
                           sequence_);
        };
        const auto piece_at = [&](uint32_t i) {
            KeyBlock& block = blocks[i / turns / 2 % 2];
            if (i % (2 * turns) == 0) {
                walk.next(block);
                block.count = live_keys(block);
            }
            return block.scattered() != nullptr ? Piece{} : rows_at(i, block);
        };
        const auto use = [&](uint32_t i, const Piece& streamed) {
            const KeyBlock& block = blocks[i / turns / 2 % 2];
            if (block.count == 0) {
                return;
            }
            const Piece piece = block.scattered() != nullptr ? rows_at(i, block) : streamed;
            const Tensor& cache = is_value(i) ? value : key;
            Rows rows{piece.data,
                      piece.rows,
                      piece.stride,
                      cache.stride(2),
                      i % turns,
                      kv_heads_.count / turns,
                      0};
            rows.ahead = 4 * piece.stride * block.spacing *
                         ceil_div(stream_ahead, rows.heads * piece.row_bytes);
            if (cache.type() == Type::F16 && cache.shape(0) % lanes == 0) {
                rows.cells = block.scattered();
                visit<Type::F16>(is_value(i), block, rows);
            } else {
                rows.data = reinterpret_cast<const uint8_t*>(
                    expand(cache, piece, block.scattered(), rows.ahead));
                rows.stride = params.pitch * sizeof(float);
                rows.ahead = 0;
                visit<Type::F32>(is_value(i), block, rows);
            }
        };
        stream(call, params.stream, walk.blocks() * 2 * turns, piece_at, use);
    }

    /// A block's part of the mask. It is valid until the next call.
    [[nodiscard]] const uint8_t* mask_of(const KeyBlock& block, uint32_t head) const {
        return block.masked_by(mask_row(token_, head, sequence_), halves_);
    }

    [[nodiscard]] uint32_t queries() const { return kv_heads_.count * group; }
    [[nodiscard]] uint32_t head_of(uint32_t q) const { return kv_heads_.first * group + q; }
    [[nodiscard]] float* query_row(size_t q) const { return queries_ + q * pitch_; }
    [[nodiscard]] float* output_row(size_t q) const { return outputs_ + q * pitch_; }
    [[nodiscard]] float* scores_of(size_t q) const { return scores_ + q * scores_pitch_; }
    [[nodiscard]] float& highest(float* row) const { return row[params.pitch - 2]; }
    [[nodiscard]] float& total(float* row) const { return row[params.pitch - 1]; }

    void begin() const {
        const F32 scale = query_scale();
        for (uint32_t q = 0; q < queries(); ++q) {
            const auto* from = query.row<float>(token_, head_of(q), sequence_);
            float* to = query_row(q);
            for_vectors(query.shape(0), [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
                store(to + at, load(from + at, count) * scale);
            });
            fill(output_row(q), params.pitch, 0);
            highest(output_row(q)) = lowest_score;
            if (Isa::qfloat && has_nonfinite(from, query.shape(0))) {
                total(output_row(q)) = not_a_number;
            }
        }
    }

    /// The keys of a block up to the last that the mask leaves. It decides the order of a sum, so
    /// it may not depend on which heads share a task.
    [[nodiscard]] uint32_t live_keys(const KeyBlock& block) const {
        uint32_t count = block.count;
        if (!mask || ranks || mask.shape(2) > 1) {
            return count;
        }
        const uint8_t* row = mask_of(block, 0);
        for (; count > 0; count = (count - 1) / 4 * 4) {
            const size_t last = (count - 1) / 4 * 4;
            if (masking_of(row + 2 * last, count - last) != Masking::Dead) {
                break;
            }
        }
        return count;
    }

    /// Whether the mask leaves all of a block's scores as they are, for every head.
    [[nodiscard]] bool is_clear(const KeyBlock& block) const {
        if (ranks) {
            return block.padding == 0 && ranks_of(token_, sequence_).biased == 0;
        }
        return !mask ||
               (mask.shape(2) == 1 && masking_of(mask_of(block, 0), block.count) == Masking::Clear);
    }

    template <Type T> void visit(bool values, const KeyBlock& block, const Rows& rows) const {
        if (values || Isa::qfloat) {
            each_live(block, rows, [&](const Rows& live, uint32_t begin, uint32_t end) {
                if constexpr (Isa::qfloat) {
                    mark_nonfinite<T>(live, (values ? value : key).shape(0), begin, end);
                }
                if (values) {
                    accumulate<T>(live, begin, end);
                }
            });
        }
        if (values) {
            return;
        }
        const uint32_t columns = align_up(key.shape(0), lanes);
        rows.each_four(
            [&](uint32_t k, uint32_t head, const uint8_t* const(&four)[4]) HEXLOOM_LAMBDA {
                ordered_dots<T, false>(
                    four, columns, columns, group,
                    [&](uint32_t q) HEXLOOM_LAMBDA { return query_row(head * group + q); },
                    [&](uint32_t q) HEXLOOM_LAMBDA { return scores_of(head * group + q) + k; }, 1,
                    rows.ahead);
            });
        const bool biased = !is_clear(block);
        for (uint32_t q = 0; q < rows.heads * group; ++q) {
            weigh(rows.first_head * group + q, block, biased);
        }
    }

    /// Turns scores into weights, and rescales the output if one of them is the highest so far.
    void weigh(uint32_t q, const KeyBlock& block, bool biased) const {
        const uint32_t keys = block.count;
        float* scores = scores_of(q);
        float* row = output_row(q);
        auto* bias = call.scratch(params.bias);
        if (biased) {
            to_floats(Type::F16, mask_of(block, head_of(q)), 2, keys, bias);
        }
        const F32 scale = mask_scale(head_of(q));
        F32 top = highest(row);
        for_vectors(keys, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
            F32 score = load(scores + at, count);
            score = params.softcap != 0 ? capped(score) : score;
            if (biased) { // a masked key may hold anything
                const F32 own = load(bias + at, count);
                score = select(own < masked_score, masked_score,
                               fma(max(masked_score, own), scale, score));
            }
            score = first_lanes_or(score, count, masked_score);
            store(scores + at, score);
            top = max(score, top);
        });
        top = lane_max(top);
        F32 kept = 1.0F;
        if (first_lane(top) != highest(row)) {
            kept = exp2(highest(row) - top);
            scale_floats(row, row, value.shape(0), kept);
            highest(row) = first_lane(top);
        }
        for (uint32_t at = 0; at < keys; at += lanes) {
            store(scores + at, exp2(load(scores + at) - top));
        }
        total(row) = first_lane(
            keep_nonfinite(total(row), fma(total(row), kept, ordered_sum(scores, keys))));
    }

    /// Calls use(rows, begin, end) for the queries of a group that have one mask, and see a key.
    template <class Use> void each_live(const KeyBlock& block, Rows rows, const Use& use) const {
        if (!mask || mask.shape(2) == 1) {
            if (is_clear(block) || rows.skip_masked(mask_of(block, 0))) {
                use(rows, 0, group);
            }
            return;
        }
        const uint32_t end = rows.first_head + rows.heads;
        for (rows.heads = 1; rows.first_head < end;
             ++rows.first_head, rows.data += rows.head_stride) {
            for (uint32_t q = 0; q < group; ++q) {
                if (rows.skip_masked(mask_of(block, head_of(rows.first_head * group + q)))) {
                    use(rows, q, q + 1);
                }
            }
        }
    }

    /// Qfloat takes infinity and NaN for large numbers, so a query that meets one gets a total of
    /// NaN here.
    template <Type T>
    void mark_nonfinite(const Rows& rows, uint32_t width, uint32_t begin, uint32_t end) const {
        constexpr uint32_t exponents = T == Type::F16 ? 0x7C007C00U : 0x7F800000U;
        constexpr uint32_t ones = exponents & ~(exponents << 1);
        const uint32_t words = T == Type::F16 ? width / 2 : width;
        for (uint32_t i = 0; i < rows.heads; ++i) {
            Rows one = rows;
            one.data += i * rows.head_stride;
            one.heads = 1;
            U32 carries{}; // into the sign, from an exponent that is all ones
            one.each_four([&](uint32_t, uint32_t, const uint8_t* const(&four)[4]) HEXLOOM_LAMBDA {
                for_vectors(words, [&](uint32_t at, uint32_t count) HEXLOOM_LAMBDA {
                    unrolled<4>([&](int row) HEXLOOM_LAMBDA {
                        const F32 some =
                            load(reinterpret_cast<const float*>(four[row]) + at, count);
                        carries |= (bits(some) & exponents) + ones;
                    });
                });
            });
            const bool found = any_lane((carries & (exponents + ones)) != 0);
            for (uint32_t q = begin; found && q < end; ++q) {
                total(output_row((rows.first_head + i) * group + q)) = not_a_number;
            }
        }
    }

    /// For queries `begin` to `end - 1` of each head's group.
    template <Type T> void accumulate(const Rows& rows, uint32_t begin, uint32_t end) const {
        const uint32_t columns = align_up(value.shape(0), lanes);
        const size_t ahead = rows.ahead;
        rows.each_four([&](uint32_t k, uint32_t head,
                           const uint8_t* const(&four)[4]) HEXLOOM_LAMBDA {
            const auto block = [&]<int Queries>(Constant<Queries>, uint32_t first) HEXLOOM_LAMBDA {
                F32 weights[Queries][4];
                float* outputs[Queries];
                unrolled<Queries>([&](uint32_t q) HEXLOOM_LAMBDA {
                    const float* scores = scores_of(head * group + first + q) + k;
                    outputs[q] = output_row(head * group + first + q);
                    unrolled<4>([&](size_t i) HEXLOOM_LAMBDA { weights[q][i] = scores[i]; });
                });
                along_rows<T>(four, columns, ahead, [&](size_t at) HEXLOOM_LAMBDA {
                    F32 values[4];
                    unrolled<4>([&](int i) HEXLOOM_LAMBDA { values[i] = load_as<T>(four[i], at); });
                    unrolled<Queries>([&](int q) HEXLOOM_LAMBDA {
                        F32 sum = load(outputs[q] + at);
                        unrolled<4>([&](int i) HEXLOOM_LAMBDA {
                            sum = fma(values[i], weights[q][i], sum);
                        });
                        store(outputs[q] + at, sum);
                    });
                });
            };
            in_blocks<2, 1>(end, block, begin);
        });
    }

    [[nodiscard]] float* saved(uint32_t q, size_t segment) const {
        const size_t row =
            (size_t{sequence_} * query.shape(1) + token_) * query.shape(2) + head_of(q);
        return reinterpret_cast<float*>(call.workspace()) +
               (row * (members_ + (ranks ? 1 : 0)) + segment) * params.pitch;
    }

    /// Joins the segments of one query, always in their order.
    void merge(uint32_t q, float* row) const {
        fill(row, params.pitch, 0);
        highest(row) = lowest_score;
        for (uint32_t segment = 0; segment < segments_; ++segment) {
            float* part = saved(q, segment);
            const SegmentMerge merged(highest(row), highest(part));
            for (uint32_t at = 0; at < value.shape(0); at += lanes) {
                store(row + at, merged.sum(load(row + at), load(part + at)));
            }
            const F32 sum = keep_nonfinite(total(part), merged.sum(total(row), total(part)));
            total(row) = first_lane(keep_nonfinite(total(row), sum));
            highest(row) = first_lane(merged.highest);
        }
    }

    void finish() const {
        for (uint32_t q = 0; q < queries(); ++q) {
            float* row = output_row(q);
            if (segments_ > 1) {
                merge(q, row);
            }
            const F32 factor = normaliser(head_of(q), highest(row), total(row));
            const F32 weight = total(row);
            transform(row, output.row<float>(head_of(q), token_, sequence_), value.shape(0),
                      [&](F32 x) HEXLOOM_LAMBDA { return keep_nonfinite(weight, x * factor); });
        }
    }

    const DecodePlan& plan_ = call.params<DecodeKernel>();
    float* queries_ = call.scratch(plan_.queries);
    float* outputs_ = call.scratch(plan_.outputs);
    float* scores_ = call.scratch(params.scores);
    size_t pitch_ = params.pitch;
    size_t scores_pitch_ = align_up(params.key_block, lanes);
    uint32_t members_;
    uint32_t member_;
    uint32_t team_;         ///< the tasks that differ only in their segment
    uint32_t segments_ = 0; ///< that the token's keys touch
    Span kv_heads_;
    uint32_t token_;
    uint32_t sequence_;
    mutable uint16_t halves_[max_ranked_block];
};

} // namespace

template <> void kernel<DecodeKernel>(Call& call) {
    const SubnormalsAsZero flushed;
    const Attention attention(call);
    for (uint32_t task = 0; call.next(task);) {
        DecodeTask(attention, task).run();
    }
}

} // namespace hexloom::HEXLOOM_ISA
