// Where workers and weights go, on machines that are made up.

#include <gtest/gtest.h>

#include <algorithm>

#include "batch/plans/kernels.h"
#include "diagnostics/text.h"
#include "os/pages.h"
#include "support/folder.h"
#include "targets/cpu/seating.h"
#include "targets/cpu/weight_placement.h"

namespace hexloom::test::placement_test {
namespace {

using Machine = std::vector<os::PhysicalCore>;
using Nodes = std::vector<uint32_t>;
using Seats = std::vector<os::CoreSet>;

/// Numbered as Linux does on x86: each core's first thread, and then each one's second.
Machine server(uint32_t nodes, uint32_t cores_each, uint32_t threads) {
    Machine machine(size_t{nodes} * cores_each);
    for (uint32_t thread = 0; thread < machine.size() * threads; ++thread) {
        machine[thread % machine.size()].threads.set(thread);
        machine[thread % machine.size()].node = thread % machine.size() / cores_each;
    }
    return machine;
}

TEST(Topology, IsReadNodeByNode) {
    const TemporaryFolder root;
    const auto set = [&](const std::string& file, std::string_view contents) {
        root.write("sys/devices/system/" + file, contents);
    };
    EXPECT_EQ(os::physical_cores(root.path), Machine{});
    set("cpu/online", "0-4,6-7\n");
    for (int thread = 0; thread < 8; ++thread) {
        set(text("cpu/cpu{}/topology/thread_siblings_list", thread),
            text("{},{}\n", thread % 4, thread % 4 + 4));
    }
    EXPECT_EQ(os::physical_cores(root.path), (Machine{{0x11}, {0x02}, {0x44}, {0x88}}));
    set("node/online", "0,2-3\n");
    set("node/node0/cpulist", "0,2,4,6\n");
    set("node/node2/cpulist", "\n"); // only memory
    set("node/node3/cpulist", "1,3,7,5000-99999999999\n");
    EXPECT_EQ(os::physical_cores(root.path), (Machine{{0x11}, {0x44}, {0x02, 3}, {0x88, 3}}));
}

TEST(Seating, GivesWorkersWholeCoresWhileThereAreEnough) {
    const Machine machine = server(1, 4, 2);
    EXPECT_EQ(seat_workers(0xFF, {}, machine, 4).own, (Seats{0x11, 0x22, 0x44, 0x88}));
    EXPECT_EQ(seat_workers(0xFF, {}, machine, 2).own, (Seats{0x33, 0xCC}));
    EXPECT_EQ(seat_workers(0x37, {}, machine, 3).own, (Seats{0x11, 0x22, 0x04}));
    EXPECT_EQ(seat_workers(0xFF, {}, machine, 4).nodes, Nodes{});
}

TEST(Seating, TiesNobodyDownWithoutAReason) {
    for (const Seating& seating :
         {seat_workers(0xFF, {}, server(1, 4, 2), 5), seat_workers(0xFF, {}, server(1, 4, 2), 1),
          seat_workers(0xFF, {}, server(1, 8, 1), 4), seat_workers(0xFF, {}, server(2, 2, 2), 4),
          seat_workers(0xFF, {}, server(1, 3, 2), 2), seat_workers(0xFF, {}, {}, 4)}) {
        EXPECT_EQ(seating.all, 0xFF);
        EXPECT_TRUE(seating.own.empty() && seating.nodes.empty());
    }
}

TEST(Seating, PrefersASlowCoreToAFastCoresSecondThread) {
    const Machine hybrid{{0x03}, {0x0C}, {0x10}, {0x20}};
    const os::CoreSet classes[] = {0x0F, 0x30};
    EXPECT_EQ(seat_workers(0x3F, classes, hybrid, 2).own, (Seats{0x03, 0x0C}));
    EXPECT_EQ(seat_workers(0x3F, classes, hybrid, 4).own, (Seats{0x03, 0x0C, 0x10, 0x20}));
}

TEST(Seating, SpreadsWorkersOverNodesByTheirShareOfTheAllowedCores) {
    const Nodes two_to_one{0, 0, 0, 0, 0, 0, 1, 1, 1};
    const Seating plain = seat_workers(0x0FFF, {}, server(2, 8, 1), 9);
    EXPECT_EQ(plain.nodes, two_to_one);
    EXPECT_EQ(plain.of(5), 0x00FF);
    EXPECT_EQ(plain.of(6), 0x0F00);
    EXPECT_EQ(seat_workers(0x00FF'00FF, {}, server(2, 8, 2), 16).nodes, Nodes{});

    const Machine machine = server(4, 16, 2);
    const os::CoreSet allowed = ~(~os::CoreSet() << 128);
    for (const uint32_t workers : {9, 30, 64, 100, 128}) {
        const Seating seating = seat_workers(allowed, {}, machine, workers);
        ASSERT_EQ(seating.nodes.size(), workers);
        EXPECT_TRUE(std::ranges::is_sorted(seating.nodes));
        EXPECT_NEAR(std::ranges::count(seating.nodes, 3), workers / 4.0, 1);
        for (const os::PhysicalCore& core : machine) {
            int sitters = 0;
            for (uint32_t worker = 0; worker < workers; ++worker) {
                const bool sits = (seating.of(worker) & core.threads).any();
                sitters += sits ? 1 : 0;
                EXPECT_TRUE(!sits || seating.nodes[worker] == core.node);
            }
            EXPECT_TRUE(sitters <= 1 || workers > machine.size());
        }
    }
}

/// A batch of one matmul by two weights of 12 and 4 huge pages, which are never touched.
struct TwoWeights {
    static constexpr uint32_t page_rows = 1024;
    static constexpr uint64_t row = os::huge_page_bytes / page_rows;

    TwoWeights() {
        params.activations.source.tensor = 2;
        params.part_count = 2;
        params.groups = 1;
        params.task_columns = page_rows / 8;
        params.column_tasks = 16 * 8;
        for (const Operand part : {0, 1}) {
            params.parts[part].weight = part;
            params.part_tasks[part] = tensors[part].shape[1] / params.task_columns;
        }
    }

    /// The node of each page that moves, in order.
    Nodes place(const Nodes& workers, bool is_allowed = true) {
        const Result<os::Pages> pages = os::Pages::allocate_sparse(16 * os::huge_page_bytes);
        const MappedBuffer buffer{pages->bytes().data(), pages->bytes().size()};
        const BatchHeader header{.commands = 1};
        const auto* start = reinterpret_cast<const uint8_t*>(&params);
        const Command command{.code = code_of<MatmulKernel>,
                              .operands_at = static_cast<uint32_t>(
                                  reinterpret_cast<const uint8_t*>(operands) - start)};
        Nodes moved;
        WeightPlacement placement([&](std::span<const uint8_t> bytes, uint32_t node) {
            EXPECT_EQ(bytes.data(), buffer.data + moved.size() * os::huge_page_bytes);
            EXPECT_EQ(bytes.size(), os::huge_page_bytes);
            moved.push_back(node);
            return is_allowed;
        });
        for (int token = 0; token < 2; ++token) {
            placement.place({start, &header, tensors, &command, &buffer}, workers);
        }
        return moved;
    }

    MatMulParams params{};
    uint32_t operands[3] = {0, 1, 2};
    TensorDesc tensors[3] = {{0, {1, row}, {row, 12 * page_rows, 1, 1}},
                             {12 * os::huge_page_bytes, {1, row}, {row, 4 * page_rows, 1, 1}},
                             {.buffer = 1}};
};

TEST(WeightPlacement, MovesEachPageOnceToTheNodeOfTheWorkerThatReadsIt) {
    EXPECT_EQ(TwoWeights().place({0, 0, 2, 5}),
              (Nodes{0, 0, 0, 0, 0, 0, 0, 0, 2, 2, 2, 2, 5, 5, 5, 5}));
}

TEST(WeightPlacement, DealsExpertsOutEvenly) {
    TwoWeights matmul;
    matmul.params.experts = 2;
    const Nodes moved = matmul.place({0, 1});
    ASSERT_EQ(moved.size(), 16U);
    for (auto four = moved.begin(); four != moved.end(); four += 4) {
        EXPECT_NEAR(std::count(four, four + 4, 1), 2, 1);
    }
}

TEST(WeightPlacement, StopsWhenTheSystemRefuses) {
    EXPECT_EQ(TwoWeights().place({0, 1}, false).size(), 1U);
}

TEST(WeightPlacement, KeepsThePagesBytesWhateverTheSystemSays) {
    const Result<os::Pages> pages = os::Pages::allocate(os::huge_page_bytes);
    pages->bytes().back() = 7;
    static_cast<void>(os::move_to_node(pages->bytes(), 0));
    EXPECT_FALSE(os::move_to_node(pages->bytes(), 100000));
    EXPECT_EQ(pages->bytes().back(), 7);
}

} // namespace
} // namespace hexloom::test::placement_test
