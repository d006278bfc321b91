// The cost model against what others measured on real chips. docs/cost-model.md has the same
// cases.

#include <gtest/gtest.h>

#include "host/estimate/estimate.h"

namespace hexloom::costs_test {
namespace {

struct Published {
    const char* what;
    uint32_t version;
    uint32_t workers;
    Executed work;
    double seconds;
    double error;               ///< of the modelled speed, at most
    bool is_whole_graph = true; ///< and so pays for a call
};

constexpr double llama_tiles = 950'272;
constexpr double llama_head_tiles = 256'512;
constexpr double lfm2_products = 262.3e6 / 8.1; ///< in 1,024 tokens
constexpr double lfm2_feed_forward_products = 135.9e6 / 8.1;

constexpr double lfm2_tiles = 1'011'712;
constexpr double lfm2_head_tiles = 131'072;

/// A token on the in-tree backend: Q4_0, and a head in Q6_K.
constexpr Executed in_tree_token(double tiles, double head_tiles) {
    return {.packets = 30.2 * tiles + 32.1 * head_tiles,
            .direct_bytes = 576 * tiles + 840 * head_tiles};
}

const Published published[] = {
    {"in-tree backend, a token of Llama-3.2-1B", 79, 6,
     in_tree_token(llama_tiles, llama_head_tiles), 1 / 51.5, 0.09},
    {"in-tree backend, a token of LFM2-1.2B in F16",
     79,
     6,
     {.direct_bytes = 2.34e9},
     1 / 22.1,
     0.10},
    {"tuned kernels, a token of LFM2-1.2B", 79, 4, {.direct_bytes = 685.2e6}, 1 / 81.2, 0.01},
    {"tuned kernels, the GEMMs of 1,024 tokens",
     79,
     4,
     {.packets = (lfm2_products * 45e3 + lfm2_feed_forward_products * 20e3) / 8192,
      .direct_bytes = 8 * 551e6,
      .half_products = lfm2_products,
      .drains = lfm2_products / 64},
     306.6e6 / 2.06e9,
     0.21,
     false},
    {"one F16 GEMM",
     73,
     1,
     {.half_products = 2048, .drains = 32},
     16.34 * 2048 / 1.47e9,
     0.03,
     false},
    {"one int8 GEMM",
     79,
     1,
     {.byte_products = 2048, .drains = 64},
     3.76 * 2048 / 2.1e9,
     0.01,
     false},
    {"in-tree backend, a token of Llama-3.2-1B on v81", 81, 8,
     in_tree_token(llama_tiles, llama_head_tiles), 1 / 64.6, 0.08},
    {"in-tree backend, a token of LFM2-1.2B", 79, 6, in_tree_token(lfm2_tiles, lfm2_head_tiles),
     1 / 35.6, 0.66},
    {"in-tree backend, 1,024 tokens of LFM2-1.2B",
     79,
     6,
     {.packets = 55 * 8 * lfm2_tiles,
      .direct_bytes = 8 * 576 * lfm2_tiles,
      .half_products = lfm2_products,
      .drains = lfm2_products / 64},
     1024 / 3175.0,
     0.52},
};

TEST(Costs, TheModelIsAsCloseToPublishedSpeedsAsTheManualSays) {
    for (const Published& each : published) {
        const Costs& costs = costs_of(each.version);
        const double call =
            costs.call_microseconds + costs.host_microseconds + 2 * costs.flush_microseconds;
        const double seconds = costs.seconds(demand_of(each.work, each.workers, costs).cycles()) +
                               (each.is_whole_graph ? call / 1e6 : 0);
        EXPECT_NEAR(each.seconds / seconds, 1, each.error) << each.what;
    }
}

TEST(Costs, ASmallerOrLargerChipOfAVersionIsKnownByItsVtcm) {
    for (const Costs& row : cost_table::rows) {
        EXPECT_EQ(&costs_of(row.version, row.vtcm_bytes), costs_named(row.name));
    }
    EXPECT_STREQ(costs_of(75, 4 << 20).name, "v75");
}

TEST(Costs, NoNumberOfWorkersOrQueuesBeatsARoof) {
    for (const Costs& costs : cost_table::rows) {
        for (uint32_t workers = 1; workers <= 16; ++workers) {
            for (double Executed::* way :
                 {&Executed::direct_bytes, &Executed::cached_bytes, &Executed::missed_bytes}) {
                Executed work{};
                work.*way = costs.dma_rate * 1e9;
                EXPECT_GT(costs.seconds(demand_of(work, workers, costs).cycles()), 0.9999);
            }
            EXPECT_GE(demand_of({.packets = 1}, workers, costs).cycles(), costs.core_cycles);
        }
    }
}

TEST(Costs, AVersionWithoutARowGetsTheOneBeforeIt) {
    EXPECT_EQ(costs_of(66).version, 68U);
    EXPECT_EQ(costs_of(71).version, 69U);
    EXPECT_EQ(costs_of(79).version, 79U);
    EXPECT_EQ(costs_of(85).version, 81U);
}

TEST(Costs, AFigureThatWasMeasuredOnOneChipIsAssumedOnTheOthers) {
    for (const Costs& costs : cost_table::rows) {
        EXPECT_EQ(costs.vtcm_scalar_cycles.assumed(), costs.version != 69);
        EXPECT_EQ(costs.core_cycles.assumed(), costs.version != 79);
        EXPECT_EQ(costs.dma_rate.assumed(), costs.version < 79);
    }
}

} // namespace
} // namespace hexloom::costs_test
