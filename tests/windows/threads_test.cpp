// Groups and classes of cores, where workers run, and that they rest.

#include <thread>

#include "os/windows/topology.h"
#include "os/windows/win32.h"
#include "targets/cpu/cores.h"
#include "targets/cpu/pool.h"
#include "windows/support.h"

namespace hexloom::test::threads_test {
namespace {

struct Run {
    WORD group;
    int cores;
    int threads_each;
    BYTE speed;
};

os::win32::Topology machine_of(std::initializer_list<Run> runs) {
    std::vector<uint8_t> records;
    int used[4] = {};
    for (const Run& run : runs) {
        for (int core = 0; core < run.cores; ++core, used[run.group] += run.threads_each) {
            SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX record{RelationProcessorCore, sizeof record};
            (&record.Processor.Flags)[1] = run.speed;
            record.Processor.GroupCount = 1;
            record.Processor.GroupMask[0] = {((1ULL << run.threads_each) - 1) << used[run.group],
                                             run.group};
            const auto* bytes = reinterpret_cast<const uint8_t*>(&record);
            records.insert(records.end(), bytes, bytes + sizeof record);
        }
    }
    return os::win32::Topology(records);
}

TEST(Topologies, PutPerformanceCoresFirst) {
    const os::win32::Topology hybrid = machine_of({{0, 4, 1, 0}, {0, 2, 2, 1}});
    EXPECT_EQ(hybrid.classes(), (std::vector<os::CoreSet>{0xF0, 0x0F}));
    EXPECT_EQ(fastest_cores(hybrid.all(), hybrid.classes(), 4), 0xF0);
}

TEST(Topologies, NumberCoresThroughAllGroups) {
    const os::win32::Topology server = machine_of({{0, 24, 2, 0}, {1, 32, 2, 0}});
    EXPECT_EQ(server.all().count(), 112U);
    EXPECT_EQ(server.cores_in({0b101, 1}), os::CoreSet(0b101) << 48);
    EXPECT_EQ(server.part_in(os::CoreSet(0b111) << 47, 0).Mask, 1ULL << 47);
    EXPECT_EQ(server.part_in(os::CoreSet(0b111) << 47, 1).Mask, 0b11U);
    EXPECT_EQ(server.part_in(server.all(), 1).Mask, ~0ULL);
}

TEST(Topologies, SpreadAnyRunOfThreadsByTheGroupsShares) {
    const os::win32::Topology server = machine_of({{0, 8, 2, 0}, {1, 24, 2, 0}, {2, 8, 2, 0}});
    const os::CoreSet first_two = server.all() >> 16;
    for (const uint32_t first : {1, 1000}) {
        int threads[3] = {};
        for (uint32_t thread = first; thread < first + 32; ++thread) {
            ++threads[server.group_for(first_two, thread)];
        }
        EXPECT_NEAR(threads[0], 8, 1);
        EXPECT_EQ(threads[2], 0);
    }
}

/// Runs a job on three workers, none of which leaves before all have come.
std::vector<os::CoreSet> cores_of_workers(Pool& pool, const os::CoreSet& cores) {
    std::vector<os::CoreSet> found(3);
    std::atomic<uint32_t> arrived = 0;
    pool.run(3, {cores}, [&](uint32_t worker) {
        found[worker] = os::thread_affinity();
        for (arrived |= 1U << worker; arrived != 0b111;) {
            std::this_thread::yield();
        }
    });
    return found;
}

TEST(Workers, GoToTheirCoresAndTheCallerComesHome) {
    const os::CoreSet home = os::thread_affinity();
    ASSERT_EQ(home, os::process_affinity());
    size_t core = 0;
    while (!home[core]) {
        ++core;
    }
    const os::CoreSet one = os::CoreSet().set(core);
    Pool pool;
    {
        const ScopedAffinity pinned(one);
        EXPECT_EQ(os::process_affinity(), home);
        EXPECT_EQ(cores_of_workers(pool, one), std::vector(3, one));
    }
    EXPECT_EQ(cores_of_workers(pool, home), std::vector(3, home));
    EXPECT_FALSE(os::set_thread_affinity({}));
}

TEST(Workers, SleepWithoutAJobAndWakeForTheNext) {
    Pool pool;
    cores_of_workers(pool, os::thread_affinity());
    Sleep(50);
    const uint64_t before = os::win32::processor_time_of(GetCurrentProcess());
    Sleep(300);
    constexpr uint64_t two_ticks = 2 * 156250; // of the system's count
    EXPECT_LE(os::win32::processor_time_of(GetCurrentProcess()) - before, two_ticks);
    EXPECT_TRUE(cores_of_workers(pool, os::thread_affinity())[2].any());
}

} // namespace
} // namespace hexloom::test::threads_test
