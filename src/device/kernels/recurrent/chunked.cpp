// The recurrence for a prompt, with one decay for each token. Let S be the state before a chunk,
// g[t] the product of the decays up to token t, and d[t][s] that of those after s, up to t. Then
//
//   update[t] = rate[t] * (value[t] - g[t] S key[t]
//                          - sum over s < t of d[t][s] (key[t].key[s]) update[s])
//   output[t] = g[t] S query[t] + sum over s <= t of d[t][s] (query[t].key[s]) update[s]
//   S         = g[last] S + sum over s of d[last][s] update[s] key[s]
//
// so all work on S is matrix products. A scan's update is just rate[t] * value[t]. The state stays
// in the scratchpad, transposed, as panels.

#include "device/kernels/layout/tile.h"
#include "device/kernels/products/panel.h"
#include "device/kernels/recurrent/head.h"

namespace hexloom::HEXLOOM_ISA {
namespace {

constexpr uint32_t chunk = panel_width;
constexpr size_t panel_pitch = panel_width * sizeof(float);
static_assert(recurrence_block % chunk == 0);

/// A product of decays below this is zero, so that none becomes subnormal, which is slow.
constexpr float forgotten = 1e-18F;

class Chunks {
public:
    Chunks(const Call& call, const Head& head) : call_(call), head_(head) {}

    /// Works out what does not depend on the state.
    void begin(uint32_t first, uint32_t count) {
        first_ = first;
        count_ = count;
        if (count < chunk) {
            fill(keys_, head_.width * chunk, 0);
        }
        read_tile(Type::F32, {head_.key.at(first), head_.key.stride, sizeof(float)}, keys_, chunk,
                  count, head_.width);
        fill(decays_, chunk, 0);
        for (uint32_t t = 0; t < count; ++t) {
            float decay = 0;
            rates_[t] = head_.rate_and_decay(first + t, &decay);
            decay = decay < forgotten ? 0 : decay;
            const float so_far = t == 0 ? decay : kept_[t - 1] * decay;
            kept_[t] = so_far < forgotten ? 0 : so_far;
            transform(decays_ + (t == 0 ? 0 : t - 1) * chunk, decays_ + t * chunk, chunk,
                      [&](F32 before) HEXLOOM_LAMBDA {
                          const F32 product = before * decay;
                          return select(product < forgotten, 0.0F, product);
                      });
            decays_[t * chunk + t] = 1;
        }
        against_keys(head_.query, by_queries_, query_key_);
        if (head_.params.delta_rule) {
            against_keys(head_.key, by_keys_, key_key_);
        }
        by_scores_.set_left(query_key_, chunk, count, count);
        by_turned_keys_.set_left(keys_, chunk, head_.width, count);
    }

    /// Takes one panel of the state, of `rows` rows from `top` on, through the chunk.
    void advance(float* state, uint32_t top, uint32_t rows) const {
        find_updates(state, top, rows);
        by_queries_.multiply(state, 0, outputs_);
        scale_rows(outputs_, kept_);
        by_scores_.multiply(updates_, 1, outputs_);
        const F32 scale = head_.params.scale;
        for (uint32_t t = 0; t < count_; ++t) {
            scale_floats(outputs_ + t * chunk, head_.output.at(first_ + t) + top, rows, scale);
        }
        scale_rows(updates_, decays_ + (count_ - 1) * chunk);
        by_turned_keys_.multiply(updates_, kept_[count_ - 1], state);
    }

private:
    /// Makes the chunk's part of a series the left side of a product.
    void against_keys(const Head::Series& series, PanelProduct& product, float* square) const {
        product.set_left(series.at(first_), series.stride / sizeof(float), count_, head_.width);
        product.multiply(keys_, 0, square);
        for (uint32_t at = 0; at < count_ * chunk; at += lanes) {
            store(square + at, load(square + at) * load(decays_ + at));
        }
    }

    void scale_rows(float* panel, const float* factors) const {
        for (uint32_t t = 0; t < count_; ++t, panel += chunk) {
            scale_floats(panel, panel, chunk, factors[t]);
        }
    }

    void find_updates(const float* state, uint32_t top, uint32_t rows) const {
        const bool delta_rule = head_.params.delta_rule;
        if (delta_rule) {
            by_keys_.multiply(state, 0, updates_);
        }
        for (uint32_t t = 0; t < count_; ++t) {
            const float* value = head_.value.at(first_ + t) + top;
            for (uint32_t at = 0; at < chunk; at += lanes) {
                float* update = updates_ + t * chunk + at;
                F32 wanted = at < rows ? load(value + at, smaller(lanes, rows - at)) : 0.0F;
                if (delta_rule) {
                    F32 known = load(update) * kept_[t];
                    for (uint32_t s = 0; s < t; ++s) {
                        known =
                            fma(key_key_[t * chunk + s], load(updates_ + s * chunk + at), known);
                    }
                    wanted = wanted - known;
                }
                store(update, wanted * rates_[t]);
            }
        }
    }

    const Call& call_;
    const Head& head_;
    float* keys_ = call_.scratch(head_.params.keys); ///< transposed
    // Squares of chunk by chunk.
    float* decays_ = call_.scratch(head_.params.squares);
    float* key_key_ = decays_ + chunk * chunk;
    float* query_key_ = key_key_ + chunk * chunk;
    float* updates_ = query_key_ + chunk * chunk;
    float* outputs_ = updates_ + chunk * chunk;

    PanelProduct by_queries_{call_, head_.params.by_queries};
    PanelProduct by_keys_{call_, head_.params.by_keys};
    PanelProduct by_scores_{call_, head_.params.by_scores};
    PanelProduct by_turned_keys_{call_, head_.params.by_turned_keys};
    uint32_t first_ = 0;
    uint32_t count_ = 0;
    float rates_[chunk]{};
    float kept_[chunk]{}; ///< g
};

} // namespace

void recur_in_chunks(const Call& call, const Head& head, uint32_t tokens, const float* from,
                     float* to) {
    const size_t width = head.width;
    const auto each_panel = [&](const auto& use) {
        for (uint32_t top = 0; top < head.rows; top += panel_width) {
            use(call.scratch(head.params.panels) + top * width, top,
                smaller(panel_width, head.rows - top));
        }
    };
    each_panel([&](float* panel, uint32_t top, uint32_t rows) {
        if (rows < panel_width) {
            fill(panel, head.width * panel_width, 0);
        }
        read_tile(Type::F32, {from + top * width, width * sizeof(float), sizeof(float)}, panel,
                  panel_width, rows, head.width);
    });
    Chunks chunks(call, head);
    for (uint32_t first = 0; first < tokens; first += chunk) {
        chunks.begin(first, smaller(chunk, tokens - first));
        each_panel(
            [&](float* panel, uint32_t top, uint32_t rows) { chunks.advance(panel, top, rows); });
    }
    each_panel([&](const float* panel, uint32_t top, uint32_t rows) {
        read_tile(Type::F32, {panel, panel_pitch, sizeof(float)}, to + top * width, width,
                  head.width, rows);
    });
}

} // namespace hexloom::HEXLOOM_ISA
