#include "host/runtime/plan_cache.h"

#include <gtest/gtest.h>

namespace hexloom::test::plan_cache_test {
namespace {

Hash key(uint64_t number) {
    Hash hash;
    hash.add(number);
    return hash;
}

BoundPlan plan_of(size_t ops, std::vector<Buffer*> buffers = {}) {
    return {.plan = {.ops = std::vector<PlannedOp>(ops)}, .buffers = std::move(buffers)};
}

TEST(CacheOfPlans, EvictsTheLeastRecentlyUsed) {
    PlanCache cache;
    for (size_t number = 0; number < PlanCache::max_plans; ++number) {
        cache.add(key(number), plan_of(1));
    }
    ASSERT_NE(cache.find(key(0)), nullptr);
    cache.add(key(PlanCache::max_plans), plan_of(1));
    EXPECT_EQ(cache.find(key(1)), nullptr);
    EXPECT_NE(cache.find(key(0)), nullptr);
    EXPECT_NE(cache.find(key(2)), nullptr);
}

TEST(CacheOfPlans, BoundsTheOpsOfAllPlansButKeepsOneThatIsLarger) {
    PlanCache cache;
    cache.add(key(0), plan_of(1));
    for (int round = 0; round < 2; ++round) { // a plan that is replaced counts once
        cache.add(key(1), plan_of(PlanCache::max_planned_ops - 1));
    }
    EXPECT_NE(cache.find(key(0)), nullptr);
    const BoundPlan& large = cache.add(key(2), plan_of(PlanCache::max_planned_ops + 1));
    EXPECT_EQ(cache.find(key(0)), nullptr);
    EXPECT_EQ(cache.find(key(2)), &large);
}

TEST(CacheOfPlans, DropsAPlanWhenTheLayoutOfItsOperandChanges) {
    Buffer buffer(std::make_unique<Memory>(std::span<uint8_t>()));
    BoundPlan bound = plan_of(1, {&buffer});
    bound.plan.graph.values.push_back({.bytes = 64});
    bound.plan.ops[0].op.operands.push_back(
        {.use = Use::Read, .type = Type::F32, .shape = {16, 1, 1, 1}, .stride = {4, 64, 64, 64}});
    PlanCache cache;
    cache.add(key(0), bound);
    buffer.assume_tiled(4096, {Type::Q8_0, 32, 32, 1});
    EXPECT_NE(cache.find(key(0)), nullptr);
    buffer.assume_tiled(0, {Type::Q8_0, 32, 32, 1});
    EXPECT_EQ(cache.find(key(0)), nullptr);
}

} // namespace
} // namespace hexloom::test::plan_cache_test
