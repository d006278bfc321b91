// A lane is a query, and a task's queries are cut into panels. In scratch, queries and outputs are
// [panel][column][lane], and scores are [panel][key][lane].

#include "device/kernels/attention/prefill.h"
#include "device/kernels/attention/vector/key_walk.h"
#include "device/kernels/products/panel.h"
#include "device/simd/nonfinite.h"
#include "device/simd/subnormals.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

constexpr uint32_t max_panels = max_query_block / panel_width;
constexpr float root_of_half = 0.707106781F;

/// For each query of a panel.
struct Statistics {
    float highest[panel_width];
    float total[panel_width];
    float kept[panel_width]; ///< what the last block left of the weights before it
    float mask_scale[panel_width];
    // Of the segments before the one at hand.
    float merged_highest[panel_width];
    float merged_total[panel_width];
};

struct Progress {
    uint32_t segment = 0;
    bool begun = false;
    bool merged = false; ///< an earlier segment has been
};

/// What the first and the last token of a panel see. The others lie between.
struct PanelSlots {
    KeyRanks first;
    KeyRanks last;
    bool biased = false;

    [[nodiscard]] Masking masking(const KeyBlock& block) const {
        const uint32_t end = block.first_slot + block.count;
        if (end <= first.first_slot || block.first_slot >= last.end_slot) {
            return Masking::Dead;
        }
        const bool all = block.first_slot >= last.first_slot && end <= first.end_slot;
        return all && !biased ? Masking::Clear : Masking::Mixed;
    }
};

/// The Hadamard transform of each `run` columns, if that is not zero. Only an op that
/// prefill-hmx-shared has handed on has one.
void rotate_panel(float* panel, size_t columns, size_t run) {
    for (size_t distance = panel_width; has_matrix_kernels && distance < run * panel_width;
         distance *= 2) {
        for (size_t half = 0; half < columns * panel_width / 2; half += lanes) {
            float* low = panel + half + (half & -distance);
            const F32 first = load(low) * root_of_half;
            const F32 second = load(low + distance) * root_of_half;
            store(low, first + second);
            store(low + distance, first - second);
        }
    }
}

class PrefillTask : PrefillQueries {
public:
    /// Each of the tokens must continue the one before.
    explicit PrefillTask(const PrefillQueries& queries) : PrefillQueries(queries) {}

    void run() {
        for (uint32_t panel = 0; panel < panels_; ++panel) {
            begin(panel);
        }
        KeyWalk walk(*this, token_of(0), token_of(query_count - 1), sequence);
        KeyBlock blocks[2]; // the one at hand, and the next
        // Even pieces are keys, odd ones their values.
        const auto piece_at = [&](uint32_t i) {
            KeyBlock& block = blocks[i / 2 % 2];
            if (i % 2 == 0) {
                walk.next(block);
                live_ = classify(block, maskings_[i / 2 % 2]);
            }
            return live_ ? rows_of(i % 2 == 0 ? key : value, block.rows(), kv_head, sequence)
                         : Piece{};
        };
        const auto use = [&](uint32_t i, const Piece& piece) {
            if (piece.rows == 0) {
                return;
            }
            const KeyBlock& block = blocks[i / 2 % 2];
            const float* rows = expand(i % 2 == 0 ? key : value, piece, block.scattered(),
                                       8 * piece.stride * block.spacing);
            if (i % 2 != 0) {
                set_aside_nonfinite(block, maskings_[i / 2 % 2]);
            }
            if (has_matrix_kernels && plan.matrix.used()) {
                i % 2 == 0
                    ? product_.set_left(rows, params.pitch, piece.rows, key.shape(0))
                    : product_.set_turned_left(rows, params.pitch, value.shape(0), piece.rows);
            }
            for (uint32_t panel = 0; panel < panels_; ++panel) {
                const Masking masking = maskings_[i / 2 % 2][panel];
                if (masking != Masking::Dead && i % 2 == 0) {
                    enter_segment(panel, block.first_slot / params.segment_keys);
                    score(panel, rows, keys_for(panel, block));
                    weigh(panel, block, masking);
                } else if (masking != Masking::Dead) {
                    accumulate(panel, rows, keys_for(panel, block));
                }
            }
        };
        stream(call, params.stream, 2 * walk.blocks(), piece_at, use);
        for (uint32_t panel = 0; panel < panels_; ++panel) {
            finish(panel);
        }
    }

private:
    [[nodiscard]] uint32_t width_of(uint32_t panel) const {
        return smaller(panel_width, query_count - panel * panel_width);
    }
    /// Calls body(lane, token, head) for each query of a panel.
    template <class Body> HEXLOOM_INLINE void each_query(uint32_t panel, const Body& body) const {
        PrefillQueries::each_query(panel * panel_width, width_of(panel), body);
    }
    [[nodiscard]] float* panel_of(Region region, size_t panel, size_t rows) const {
        return call.scratch(region) + panel * rows * panel_width;
    }
    [[nodiscard]] Statistics& statistics(uint32_t panel) const {
        return call.scratch<Statistics>(plan.statistics)[panel];
    }

    void begin(uint32_t panel) {
        PanelSlots& slots = slots_[panel] = {
            ranks_of(token_of(panel * panel_width), sequence),
            ranks_of(token_of(panel * panel_width + width_of(panel) - 1), sequence)};
        Statistics& state = statistics(panel);
        fill(state.highest, panel_width, lowest_score);
        fill(state.total, panel_width, 0);
        fill(state.mask_scale, panel_width, 0);
        const uint8_t* rows[panel_width];
        each_query(panel, [&](uint32_t lane, uint32_t token, uint32_t head) {
            rows[lane] = query.row(token, head, sequence);
            state.mask_scale[lane] = mask_scale(head);
            slots.biased = slots.biased || ranks_of(token, sequence).biased != 0;
        });
        float* queries = panel_of(plan.queries, panel, query.shape(0));
        transpose_to_floats(Type::F32, rows, width_of(panel), query.shape(0), panel_width, queries);
        scale_floats(queries, queries, query.shape(0) * panel_width, query_scale());
        rotate_panel(queries, query.shape(0), params.query_rotation);
        fill(panel_of(plan.outputs, panel, value.shape(0)), value.shape(0) * panel_width, 0);
    }

    /// Those of a live block, up to the last that a panel can see. The others' weights would be
    /// zero, so leaving them out changes no sum.
    [[nodiscard]] uint32_t keys_for(uint32_t panel, const KeyBlock& block) const {
        return is_ranked() ? smaller(block.count, slots_[panel].last.end_slot - block.first_slot)
                           : block.count;
    }

    /// Whether any query sees a key of this block.
    bool classify(const KeyBlock& block, Masking* maskings) const {
        bool live = false;
        for (uint32_t panel = 0; panel < panels_; ++panel) {
            Masking all = mask ? Masking{} : Masking::Clear;
            const uint8_t* last = nullptr;
            if (is_ranked()) {
                all = slots_[panel].masking(block);
            } else if (mask) {
                each_query(panel, [&](uint32_t, uint32_t token, uint32_t head) HEXLOOM_LAMBDA {
                    const uint8_t* row = mask_at(block.first_cell, token, head, sequence);
                    if (row != last && all != Masking::Mixed) {
                        prefetch(row, size_t{params.key_block} * 2, size_t{params.key_block} * 2);
                        all = all | masking_of(row, block.count);
                    }
                    last = row;
                });
            }
            maskings[panel] = all;
            live = live || all != Masking::Dead;
        }
        return live;
    }

    void score(uint32_t panel, const float* keys, uint32_t count) const {
        float* scores = panel_of(params.scores, panel, params.key_block);
        const size_t pitch = params.pitch;
        const float* queries = panel_of(plan.queries, panel, key.shape(0));
        if (has_matrix_kernels && plan.matrix.used()) {
            product_.multiply(queries, 0, scores);
        } else {
            ordered_outer_products<false>(
                count, key.shape(0), [&](size_t k) HEXLOOM_LAMBDA { return keys + k * pitch; },
                queries,
                [&](size_t k, size_t v)
                    HEXLOOM_LAMBDA { return scores + k * panel_width + v * lanes; });
        }
        if (params.softcap != 0) {
            transform(scores, scores, count * panel_width,
                      [&](F32 dot) HEXLOOM_LAMBDA { return capped(dot); });
        }
    }

    /// Turns scores into weights, relative to the highest score so far.
    void weigh(uint32_t panel, const KeyBlock& block, Masking masking) const {
        const uint32_t count = keys_for(panel, block);
        float* scores = panel_of(params.scores, panel, params.key_block);
        Statistics& state = statistics(panel);
        if (masking == Masking::Mixed) {
            const uint8_t* rows[panel_width];
            uint16_t gathered[has_dma ? 1 : panel_width][max_ranked_block];
            const uint8_t* last = nullptr;
            each_query(panel, [&](uint32_t lane, uint32_t token, uint32_t head) {
                const uint8_t* row = mask_row(token, head, sequence);
                rows[lane] = row == last ? rows[lane - 1]
                                         : block.masked_by(row, gathered[has_dma ? 0 : lane]);
                last = row;
            });
            auto* bias = call.scratch(params.bias);
            transpose_to_floats(Type::F16, rows, width_of(panel), count, panel_width, bias);
            for (size_t at = 0; at < size_t{count} * panel_width; at += lanes) {
                const F32 own = load(bias + at);
                const F32 biased =
                    fma(max(masked_score, own), load(state.mask_scale + at % panel_width),
                        load(scores + at));
                // A masked key may hold anything.
                store(scores + at, select(own < masked_score, masked_score, biased));
            }
        }
        for (size_t at = 0; at < panel_width; at += lanes) {
            weigh_vector(scores + at, count, state, at);
        }
    }

    /// The weights are summed in the order of ordered_dots.h.
    HEXLOOM_INLINE static void weigh_vector(float* scores, size_t count, Statistics& state,
                                            size_t at) {
        const auto each_score = [&](const auto& body) HEXLOOM_LAMBDA {
            size_t k = 0;
            for (; k + 4 <= count; k += 4) {
                unrolled<4>([&](size_t i)
                                HEXLOOM_LAMBDA { body(i, scores + (k + i) * panel_width); });
            }
            unrolled<3>([&](size_t i) HEXLOOM_LAMBDA {
                if (k + i < count) {
                    body(i, scores + (k + i) * panel_width);
                }
            });
        };
        const F32 before = load(state.highest + at);
        F32 tops[4] = {before, before, before, before};
        each_score([&](size_t i, const float* score)
                       HEXLOOM_LAMBDA { tops[i] = max(load(score), tops[i]); });
        const F32 highest = max(max(tops[0], tops[1]), max(tops[2], tops[3]));
        F32 sums[4] = {0.0F, 0.0F, 0.0F, 0.0F};
        each_score([&](size_t i, float* score) HEXLOOM_LAMBDA {
            const F32 weight = exp2(load(score) - highest);
            store(score, weight);
            sums[i] = sums[i] + weight;
        });
        const F32 kept = exp2(before - highest);
        store(state.kept + at, kept);
        store(state.highest + at, highest);
        store(state.total + at,
              fma(load(state.total + at), kept, sums[0] + sums[1] + sums[2] + sums[3]));
    }

    /// Called before a panel meets a live block. Segments are summed apart, as the decode kernel
    /// has to.
    void enter_segment(uint32_t panel, uint32_t segment) {
        Progress& progress = progress_[panel];
        if (progress.begun && progress.segment != segment) {
            merge_segment(panel);
        }
        progress.begun = true;
        progress.segment = segment;
    }

    void merge_segment(uint32_t panel) {
        Statistics& state = statistics(panel);
        float* outputs = panel_of(plan.outputs, panel, value.shape(0));
        float* merged = panel_of(plan.merged, panel, value.shape(0));
        const size_t floats = size_t{value.shape(0)} * panel_width;
        if (!progress_[panel].merged) {
            progress_[panel].merged = true;
            fill(state.merged_highest, panel_width, lowest_score);
            fill(state.merged_total, panel_width, 0);
            fill(merged, floats, 0);
        }
        for (size_t lane = 0; lane < panel_width; lane += lanes) {
            const SegmentMerge merge(load(state.merged_highest + lane), load(state.highest + lane));
            const auto move = [&](float* to, float* from) HEXLOOM_LAMBDA {
                store(to, merge.sum(load(to), load(from)));
                store(from, 0.0F);
            };
            for (size_t at = lane; at < floats; at += panel_width) {
                move(merged + at, outputs + at);
            }
            move(state.merged_total + lane, state.total + lane);
            store(state.merged_highest + lane, merge.highest);
            store(state.highest + lane, lowest_score);
        }
    }

    /// A masked value has the weight zero, but zero times infinity is not zero. So in a block with
    /// masked keys, a value that is not finite leaves the product, and goes straight to the outputs
    /// of the queries that give it weight. Qfloat would not keep it there, and so in any block
    /// those queries are marked instead.
    void set_aside_nonfinite(const KeyBlock& block, const Masking* maskings) const {
        const uint32_t keys = block.count;
        constexpr uint32_t infinite = 0x7F800000U;
        bool mixed = Isa::qfloat;
        for (uint32_t panel = 0; panel < panels_; ++panel) {
            mixed = mixed || maskings[panel] == Masking::Mixed;
        }
        float* values = call.scratch(params.expanded);
        U32 carries{}; // into the sign, from an exponent that is all ones
        for (size_t k = 0; mixed && k < keys; ++k) {
            for (size_t at = 0; at < value.shape(0); at += lanes) {
                carries |= (bits(load(values + k * params.pitch + at)) & infinite) + (1U << 23);
            }
        }
        if (!mixed || !any_lane(bits_as<I32>(carries) < 0)) {
            return;
        }
        for (size_t k = 0; k < keys; ++k) {
            for (size_t column = 0; column < value.shape(0); ++column) {
                float& cell = values[k * params.pitch + column];
                if ((bits_as<uint32_t>(cell) & infinite) == infinite) {
                    pass_on(cell, block, k, column, maskings);
                    cell = 0;
                }
            }
        }
    }

    void pass_on(F32 cell, const KeyBlock& block, size_t k, size_t column,
                 const Masking* maskings) const {
        for (uint32_t panel = 0; panel < panels_; ++panel) {
            const float* weights =
                panel_of(params.scores, panel, params.key_block) + k * panel_width;
            float* sums =
                Isa::qfloat ? nonfinite_[panel]
                            : panel_of(plan.outputs, panel, value.shape(0)) + column * panel_width;
            const bool weighed = maskings[panel] != Masking::Dead && k < keys_for(panel, block);
            for (size_t at = 0; weighed && at < panel_width; at += lanes) {
                store(sums + at, select(0.0F < load(weights + at), cell, load(sums + at)));
            }
        }
    }

    void accumulate(uint32_t panel, const float* values, uint32_t count) const {
        float* outputs = panel_of(plan.outputs, panel, value.shape(0));
        const float* kept = statistics(panel).kept;
        const float* weights = panel_of(params.scores, panel, params.key_block);
        if (has_matrix_kernels && plan.matrix.used()) {
            scale_floats(outputs, outputs, value.shape(0) * panel_width, load(kept));
            product_.multiply(weights, 1, outputs);
            return;
        }
        outer_products(value.shape(0), count, values, 1, params.pitch, weights, outputs,
                       [&](F32 sum, size_t v)
                           HEXLOOM_LAMBDA { return sum * load(kept + v * lanes); });
    }

    void finish(uint32_t panel) {
        const bool merged = progress_[panel].merged;
        if (merged) {
            merge_segment(panel);
        }
        const Statistics& state = statistics(panel);
        const float* highest = merged ? state.merged_highest : state.highest;
        const float* total = merged ? state.merged_total : state.total;
        float factors[panel_width] = {};
        float* rows[panel_width] = {};
        each_query(panel, [&](uint32_t lane, uint32_t token, uint32_t head) {
            factors[lane] = normaliser(head, highest[lane], total[lane]);
            rows[lane] = output.row<float>(head, token, sequence);
        });
        float* outputs = panel_of(merged ? plan.merged : plan.outputs, panel, value.shape(0));
        rotate_panel(outputs, value.shape(0), params.output_rotation);
        for (uint32_t top = 0; top < width_of(panel); top += lanes) {
            for (uint32_t left = 0; left < value.shape(0); left += lanes) {
                const uint32_t columns = smaller(lanes, value.shape(0) - left);
                F32 square[lanes];
                unrolled<lanes>([&](uint32_t i) HEXLOOM_LAMBDA {
                    const size_t column = left + smaller(i, columns - 1);
                    square[i] = load(outputs + column * panel_width + top) * load(factors + top);
                });
                transpose(square);
                for (uint32_t i = 0; i < smaller(lanes, width_of(panel) - top); ++i) {
                    store(rows[top + i] + left, square[i], columns);
                }
            }
        }
        for (uint32_t lane = 0; Isa::qfloat && lane < width_of(panel); ++lane) {
            if (nonfinite_[panel][lane] != 0) {
                fill(rows[lane], value.shape(0), not_a_number);
            }
        }
    }

    uint32_t panels_ = ceil_div(query_count, panel_width);
    bool live_ = false;
    /// For each query, a value that is not finite if it has met one.
    mutable float nonfinite_[Isa::qfloat ? max_panels : 1][panel_width] = {};
    Progress progress_[max_panels];
    PanelSlots slots_[max_panels];
    PanelProduct product_{call, plan.matrix};
    Masking maskings_[2][max_panels] = {}; ///< of this block and the next
};

void run_in_panels(const Attention& attention, uint32_t task) {
    // Tokens of different sequences have different keys in their slots, and so take turns.
    PrefillQueries some(attention, task);
    const uint32_t end = some.first_query + some.query_count;
    for (; some.first_query < end; some.first_query += some.query_count) {
        uint32_t next = some.is_ranked() ? (some.token_of(0) + 1) * some.group : end;
        while (next < end && some.ranks_of(next / some.group, some.sequence).continues != 0) {
            next += some.group;
        }
        some.query_count = smaller(next, end) - some.first_query;
        PrefillTask(some).run();
    }
}

} // namespace

void run_prefill(Call& call, bool (*in_tiles)(const Attention&, uint32_t)) {
    const SubnormalsAsZero flushed;
    const Attention attention(call);
    for (uint32_t task = 0; call.next(task);) {
        if (in_tiles == nullptr || !in_tiles(attention, task)) {
            run_in_panels(attention, task);
        }
    }
}

template <> void kernel<PrefillKernel>(Call& call) { run_prefill(call); }
template <> void kernel<PrefillHmxPanelsKernel>(Call& call) { run_prefill(call); }

} // namespace hexloom::HEXLOOM_ISA
