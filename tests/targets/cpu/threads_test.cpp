// Where the host's workers run, and that they rest.

#include "support/harness.h"

#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "os/limits.h"
#include "targets/cpu/cores.h"

namespace hexloom::test::threads_test {
namespace {

void many_tasks(Builder& g) { g.output(ggml_tanh(g, g.input({2048, 32}))); }

std::set<pid_t> threads() {
    std::set<pid_t> all;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/task")) {
        all.insert(std::stoi(entry.path().filename()));
    }
    return all;
}

/// The threads that a backend starts for its first graph.
std::set<pid_t> helpers_of(const Backend& backend) {
    std::thread([] {}).join(); // a sanitizer starts a thread of its own with the first
    const std::set<pid_t> before = threads();
    run(backend, many_tasks);
    std::set<pid_t> added = threads();
    std::erase_if(added, [&](pid_t thread) { return before.contains(thread); });
    return added;
}

std::set<int> cores_of(pid_t thread) {
    cpu_set_t set{};
    sched_getaffinity(thread, sizeof set, &set);
    std::set<int> cores;
    for (int core = 0; core < CPU_SETSIZE; ++core) {
        if (CPU_ISSET(core, &set)) {
            cores.insert(core);
        }
    }
    return cores;
}

bool is_asleep(pid_t thread) {
    std::string line;
    std::getline(std::ifstream(text("/proc/self/task/{}/stat", thread)), line);
    return line.substr(line.rfind(')')).starts_with(") S");
}

TEST(Threads, StayOnTheCoresThatTheOptionNamesAndTheCallerGoesHome) {
    const std::set<int> home = cores_of(0);
    const Backend backend(targets().front(), {{"CPUS", text("{}", *home.rbegin())}, {"NHVX", "3"}});
    const std::set<pid_t> helpers = helpers_of(backend);
    EXPECT_EQ(helpers.size(), 2U);
    for (const pid_t helper : helpers) {
        EXPECT_EQ(cores_of(helper), std::set{*home.rbegin()});
    }
    EXPECT_EQ(cores_of(0), home);
}

TEST(Threads, DoNotInheritThePinOfTheThreadThatLoadedThem) {
    const std::set<int> home = cores_of(0);
    for (const char* devices : {"1", "2"}) {
        std::optional<Backend> backend;
        {
            const ScopedAffinity pinned(os::CoreSet().set(*home.begin()));
            backend.emplace(targets().front(),
                            Settings{{"NHVX", "0"}, {"NDEV", devices}, {"PLACEMENT", "0"}});
        }
        const std::set<pid_t> helpers = helpers_of(*backend);
        EXPECT_EQ(backend->plan().machine.workers, std::min<size_t>(home.size(), os::cpu_quota()));
        EXPECT_EQ(helpers.size() + 1, backend->plan().machine.workers);
        for (const pid_t helper : helpers) {
            EXPECT_EQ(cores_of(helper), home);
        }
    }
}

TEST(Threads, FollowTheComputingThreadsCoresWhileThoseAreEnough) {
    const os::CoreSet home = os::thread_affinity();
    const os::CoreSet one = os::CoreSet().set(*cores_of(0).rbegin());
    std::thread([&] {
        os::set_thread_affinity(one);
        Cores cores({}, false);
        cores.follow_caller();
        EXPECT_EQ(cores.for_workers(1).all, one);
        EXPECT_EQ(cores.for_workers(home.count()).all, home);
    }).join();
}

TEST(Threads, TakeTheFastestCoresFirst) {
    const os::CoreSet classes[] = {0b1000'0000, 0b0111'0000, 0b0000'1111};
    EXPECT_EQ(fastest_cores(0xFF, classes, 1), 0b1000'0000);
    EXPECT_EQ(fastest_cores(0xFF, classes, 4), 0b1111'0000);
    EXPECT_EQ(fastest_cores(0xFF, classes, 5), 0xFF);
    EXPECT_EQ(fastest_cores(0x3F, classes, 2), 0b0011'0000);
    EXPECT_EQ(fastest_cores(0x3F, classes, 7), 0x3F);
    EXPECT_EQ(fastest_cores(0x3F, {}, 1), 0x3F);
}

TEST(Threads, GiveTheSameBitsHoweverManyTheyAre) {
    const Build build = [](Builder& g) {
        ggml_tensor* x = g.input({256, 40});
        ggml_tensor* gate = ggml_mul_mat(g, g.weight(GGML_TYPE_Q8_0, {256, 320}), x);
        ggml_tensor* up = ggml_mul_mat(g, g.weight(GGML_TYPE_Q8_0, {256, 320}), x);
        g.output(
            ggml_mul_mat(g, g.weight(GGML_TYPE_Q4_0, {320, 200}), ggml_swiglu_split(g, gate, up)));
    };
    for (const Target& target : targets()) {
        if (target.settings.contains("ISA")) {
            EXPECT_TRUE(run(Backend(target, {{"NHVX", "1"}}), build) ==
                        run(Backend(target, {{"NHVX", "70"}}), build))
                << target;
        }
    }
}

TEST(Threads, SleepWhileThereIsNoGraph) {
    const Backend backend(targets().front(), {{"NHVX", "3"}});
    const std::set<pid_t> helpers = helpers_of(backend);
    ASSERT_EQ(helpers.size(), 2U);
    for (int waits = 0; !std::ranges::all_of(helpers, is_asleep); ++waits) {
        ASSERT_LT(waits, 10000);
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

} // namespace
} // namespace hexloom::test::threads_test
