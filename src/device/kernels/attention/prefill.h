#pragma once

#include "device/kernels/attention/attention.h"

namespace hexloom::HEXLOOM_ISA {

/// The queries of a prefill task. They count through the heads of a group, then through tokens.
struct PrefillQueries : Attention {
    PrefillQueries(const Attention& attention, uint32_t task) : Attention(attention) {
        const uint32_t all_queries = query.shape(1) * group;
        const uint32_t most = plan.query_block;
        const uint32_t blocks = ceil_div(all_queries, most);
        // Under a causal mask the last queries have the most work; they go first.
        first_query = (blocks - 1 - take_index(task, blocks)) * most;
        query_count = smaller(most, all_queries - first_query);
        kv_head = take_index(task, key.shape(2));
        sequence = task;
    }

    [[nodiscard]] uint32_t token_of(uint32_t i) const { return (first_query + i) / group; }
    /// With DMA, ranks go with the decode kernel alone.
    [[nodiscard]] bool is_ranked() const { return !has_dma && ranks; }

    /// Calls body(i, token, head) for `some` of them, from the one at `skipped`.
    template <class Body>
    HEXLOOM_INLINE void each_query(uint32_t skipped, uint32_t some, const Body& body) const {
        uint32_t token = (first_query + skipped) / group;
        uint32_t member = (first_query + skipped) % group;
        for (uint32_t i = 0; i < some; ++i) {
            body(i, token, kv_head * group + member);
            if (++member == group) {
                member = 0;
                ++token;
            }
        }
    }

    const PrefillPlan& plan = call.params<PrefillParams>();
    uint32_t first_query;
    uint32_t query_count;
    uint32_t kv_head;
    uint32_t sequence;
};

/// Runs the tasks of a PrefillPlan. Each goes to `in_tiles` first, if that is given, which returns
/// false if it leaves the task undone.
void run_prefill(Call& call, bool (*in_tiles)(const Attention& attention, uint32_t task) = nullptr);

} // namespace hexloom::HEXLOOM_ISA
