// The cost model against what others measured on real chips. docs/cost-model.md has the same
// cases, and those that it misses.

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
};

constexpr double llama_tiles = 950'272;
constexpr double llama_head_tiles = 256'512;
constexpr double lfm2_products = 262.3e6 / 8.1; ///< in 1,024 tokens
constexpr double lfm2_feed_forward_products = 135.9e6 / 8.1;

const Published published[] = {
    {"in-tree backend, a token of Llama-3.2-1B",
     79,
     6,
     {.packets = 30.2 * llama_tiles + 32.1 * llama_head_tiles,
      .direct_bytes = 576 * llama_tiles + 840 * llama_head_tiles},
     1 / 51.5},
    {"in-tree backend, a token of LFM2-1.2B in F16", 79, 6, {.direct_bytes = 2.34e9}, 1 / 22.1},
    {"tuned kernels, a token of LFM2-1.2B", 79, 4, {.direct_bytes = 685.2e6}, 1 / 81.2},
    {"tuned kernels, the GEMMs of 1,024 tokens",
     79,
     4,
     {.packets = (lfm2_products * 45e3 + lfm2_feed_forward_products * 20e3) / 8192,
      .direct_bytes = 8 * 551e6,
      .half_products = lfm2_products,
      .drains = lfm2_products / 64},
     306.6e6 / 2.06e9},
    {"one F16 GEMM", 73, 1, {.half_products = 2048, .drains = 32}, 16.34 * 2048 / 1.47e9},
    {"one int8 GEMM", 79, 1, {.byte_products = 2048, .drains = 64}, 3.76 * 2048 / 2.1e9},
};

TEST(Costs, TheModelIsWithinAQuarterOfPublishedSpeeds) {
    for (const Published& each : published) {
        const Costs& costs = costs_of(each.version);
        const double seconds = costs.seconds(demand_of(each.work, each.workers, costs).cycles());
        EXPECT_NEAR(each.seconds / seconds, 1, 0.25) << each.what;
    }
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
