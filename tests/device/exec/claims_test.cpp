// How a host's workers share tasks, for more workers than any machine here has cores.

#include "device/exec/claims.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>
#include <utility>
#include <vector>

namespace hexloom::test::claims_test {
namespace {

/// Three stages, of which the second has three commands. Only some of the workers turn up.
void share_out(uint32_t workers, uint32_t tasks, const std::vector<uint32_t>& present) {
    const Command commands[] = {{.barrier_after = 1, .tasks = tasks},
                                {.tasks = 1},
                                {.tasks = 0},
                                {.barrier_after = 1, .tasks = tasks / 2 + 1, .first_task = 5},
                                {.barrier_after = 1, .tasks = tasks}};
    const BatchHeader header{.commands = std::size(commands), .workers = workers, .counters = 3};
    std::vector<uint32_t> counters(run_counters(header));
    Run run{.batch = {.header = &header, .commands = commands}, .counters = counters.data()};
    // Plain integers, so that ThreadSanitizer sees whether a stage's end orders them.
    std::vector turns(header.commands, std::vector<int>(tasks + 6));
    const auto work = [&](uint32_t worker) {
        HEXLOOM_ISA::Claims claims(run, worker);
        for (uint32_t index = 0, first = 0, due = 0; index < header.commands; ++index) {
            claims.begin(index);
            for (uint32_t task = 0; claims.next(task); std::this_thread::yield()) {
                ++turns[index][task];
            }
            due += commands[index].tasks;
            if (commands[index].barrier_after == 0) {
                continue;
            }
            const uint32_t* done = &counters[counter_row(header) * workers + index];
            while (__atomic_load_n(done, __ATOMIC_ACQUIRE) < due) {
                std::this_thread::yield();
            }
            EXPECT_EQ(__atomic_load_n(done, __ATOMIC_RELAXED), std::exchange(due, 0));
            for (; first <= index; ++first) {
                const auto own = turns[first].begin() + commands[first].first_task;
                EXPECT_EQ(std::count(own, own + commands[first].tasks, 1), commands[first].tasks);
            }
        }
    };
    std::vector<std::thread> helpers;
    helpers.reserve(present.size());
    for (const uint32_t worker : present) {
        helpers.emplace_back(work, worker);
    }
    work(0);
    std::ranges::for_each(helpers, &std::thread::join);
    const uint32_t* own = &counters[counter_row(header) * (workers + 1)];
    EXPECT_EQ(std::count(own, own + header.counters, 0), header.counters);
}

TEST(Claims, GiveEachTaskOnceWithinItsStageWhoeverTurnsUp) {
    for (const uint32_t workers : {2U, 8U, 9U, 64U, 65U, max_workers}) {
        for (const uint32_t tasks : {1U, 7U, workers, 3 * workers + 1}) {
            SCOPED_TRACE(testing::Message() << workers << " workers, " << tasks << " tasks");
            share_out(workers, tasks, {});
            share_out(workers, tasks, {1, workers / 2, workers - 1});
        }
    }
}

} // namespace
} // namespace hexloom::test::claims_test
