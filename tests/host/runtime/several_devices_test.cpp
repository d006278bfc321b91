#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "batch/plans/collective.h"
#include "support/harness.h"
#include "support/split.h"

namespace hexloom::test {
namespace {

/// Every rank holds the same bits, and they are the sum's. Returns them.
Bytes expect_sum(const SplitSum& split, ggml_tensor* SplitSum::Rank::* which) {
    const ggml_tensor& first = *(split.ranks[0].*which);
    const auto [sums, magnitudes] = split.expected(which == &SplitSum::Rank::result);
    // Qfloat's sums are off by up to two units in the last place; a half is rounded twice.
    const float unit = first.type == GGML_TYPE_F16 ? 0x1p-10F : 0x1p-22F * split.ranks.size();
    const Values actual = values_of(first);
    size_t wrong = 0;
    for (size_t i = 0; i < sums.size(); ++i) {
        wrong += std::abs(actual[i] - sums[i]) <= unit * (magnitudes[i] + 0x1p-14F) ? 0 : 1;
    }
    EXPECT_EQ(wrong, 0U);
    for (const SplitSum::Rank& rank : split.ranks) {
        EXPECT_TRUE(bytes_of(*(rank.*which)) == bytes_of(first));
    }
    return bytes_of(first);
}

/// The runtime is the same for all of the host's instruction sets.
std::vector<Target> runtimes() {
    std::vector<Target> list;
    for (const Target& target : targets()) {
        const auto same = [&](const Target& other) {
            return other.settings.at("TARGET") == target.settings.at("TARGET");
        };
        if (target.settings.contains("TARGET") && std::ranges::none_of(list, same)) {
            list.push_back(target);
        }
    }
    return list;
}

using SeveralDevices = OnTarget;
INSTANTIATE_TEST_SUITE_P(, SeveralDevices, testing::ValuesIn(runtimes()),
                         testing::PrintToStringParamName());

TEST_P(SeveralDevices, AllReduceGivesTheSameBitsOnEveryRankInEveryForm) {
    for (const int ranks : {2, 3, 4}) {
        const auto registry =
            open_several(GetParam(), {{"NDEV", std::to_string(ranks)}, {"NHVX", "2"}});
        for (const SumShape& shape : {SumShape{GGML_TYPE_F32, 33, 1},
                                      {GGML_TYPE_F16, 100, 3, true, 0},
                                      {GGML_TYPE_F32, 1056, 17, true, 1},
                                      {GGML_TYPE_F16, 1088, 16}}) {
            SCOPED_TRACE(text("{} ranks, {} columns", ranks, shape.columns));
            std::vector<Bytes> results;
            for (const bool best : {true, false}) {
                for (ggml::DeviceEntry& device : registry->devices) {
                    device.shared.options.all_reduce =
                        best ? AllReduceMode::Fused : AllReduceMode::Plain;
                    device.shared.options.shard_all_reduce = best;
                }
                SplitSum split(*registry, shape);
                ASSERT_TRUE(split.reduce() && split.add() && split.reduce() && split.add());
                results.push_back(expect_sum(split, &SplitSum::Rank::result));
                EXPECT_EQ(count_fired(split.plan(1), "ALLREDUCE_ADD"), best ? 1U : 0U);
                const bool sharded = best && ranks > 2 && shape.columns > 1000;
                EXPECT_EQ(std::ranges::count_if(
                              split.plan(1).ops,
                              [&](const PlannedOp& planned) {
                                  const auto* reduce =
                                      params_of<AllReduceOp, AllReducePlan>(planned.solution);
                                  return reduce != nullptr && (reduce->sharded != 0) == sharded;
                              }),
                          1);
            }
            EXPECT_TRUE(results[0] == results[1]);
        }
    }
}

TEST_P(SeveralDevices, AnAllReduceThatWasPutOffRunsBeforeARead) {
    const auto registry = open_several(GetParam(), {{"DEVICES", "HTP0[0-1:0],HTP1[0-1:1]"}});
    SplitSum split(*registry, {});
    ASSERT_TRUE(split.reduce());
    expect_sum(split, &SplitSum::Rank::partial);
}

/// Runs a split with a head, and returns the rows of it that the last rank computed. Each rank must
/// have the logits that it gets when it computes them alone.
uint64_t rows_of_head(SplitSum& split) {
    for (const SplitSum::Rank& rank : split.ranks) {
        ggml_backend_tensor_memset(rank.logits, 0xFF, 0, ggml_nbytes(rank.logits));
    }
    EXPECT_TRUE(split.reduce() && split.add());
    split.synchronize();
    const Op& op = split.plan(split.ranks.size() - 1).ops.back().op;
    const uint64_t rows = op.operands[op.as<MatMulOp>().parts[0].weight].shape[1];
    for (const SplitSum::Rank& rank : split.ranks) {
        const Bytes together = bytes_of(*rank.logits);
        ggml_cgraph head = *rank.graph;
        head.nodes += head.n_nodes - 1;
        head.n_nodes = 1;
        EXPECT_EQ(ggml_backend_graph_compute(rank.backend.get(), &head), GGML_STATUS_SUCCESS);
        EXPECT_TRUE(bytes_of(*rank.logits) == together);
    }
    return rows;
}

TEST_P(SeveralDevices, ShareTheRowsOfAHeadOnlyWhileTheyWouldComputeTheSame) {
    constexpr int64_t rows = 4000;
    const auto registry = open_several(GetParam(), {{"NDEV", "3"}});
    SplitSum split(*registry, {.columns = 1024, .rows = 2, .head_rows = rows});
    rows_of_head(split); // which tiles the weights
    EXPECT_EQ(rows_of_head(split), 1344U);

    const auto change = [](ggml_tensor* tensor, size_t at) {
        Bytes bytes = bytes_of(*tensor);
        bytes[at] ^= 0x10;
        ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
    };
    change(split.ranks[1].residual, 4102);
    EXPECT_EQ(rows_of_head(split), rows);
    change(split.ranks[1].residual, 4102);
    EXPECT_EQ(rows_of_head(split), 1344U);
    change(split.ranks[2].head, 5);
    rows_of_head(split);
    EXPECT_EQ(rows_of_head(split), rows);
}

TEST_P(SeveralDevices, AFailureBeforeASharedHeadLeavesNoLogits) {
    const auto registry = open_several(GetParam(), {{"NDEV", "2"}});
    SplitSum split(*registry, {.columns = 1024, .rows = 1, .head_rows = 4000});
    rows_of_head(split);
    const int32_t beyond = 1;
    ggml_backend_tensor_set(split.ranks[1].rows, &beyond, 0, sizeof beyond);
    const LogCapture log;
    ASSERT_TRUE(split.reduce());
    split.add(); // which may or may not have heard of the failure
    split.synchronize();
    EXPECT_TRUE(std::ranges::all_of(values_of(*split.ranks[0].logits),
                                    [](float x) { return std::isnan(x); }));
    EXPECT_FALSE(log.lines().empty());
}

TEST_P(SeveralDevices, TwoThreadsReduceOverTheSameDevices) {
    const auto registry =
        open_several(GetParam(), {{"NDEV", "2"}, {"OPQUEUE", "1"}, {"OPBATCH", "1"}});
    const auto work = [&](uint64_t seed) {
        SplitSum split(*registry, {}, seed);
        for (int round = 0; round < 30; ++round) {
            EXPECT_TRUE(split.reduce() && split.add());
            if (round % 10 == 9) {
                expect_sum(split, &SplitSum::Rank::result);
            }
        }
    };
    const std::jthread other(work, 2);
    work(1);
}

TEST_P(SeveralDevices, OneRanksFailureFailsTheNextCallAndNoLaterOne) {
    const auto registry = open_several(GetParam(), {{"NDEV", "3"}});
    SplitSum split(*registry, {});
    const LogCapture log;
    const auto set_first_row = [&](int32_t row) {
        ggml_backend_tensor_set(split.ranks[2].rows, &row, 0, sizeof row);
    };
    set_first_row(1000);
    const bool unnoticed = split.reduce() && split.add();
    split.synchronize();
    EXPECT_FALSE(unnoticed && split.add());
    EXPECT_NE(log.lines().back().find("out of range"), std::string::npos) << log.lines().back();
    set_first_row(0);
    ASSERT_TRUE(split.reduce() && split.add());
    expect_sum(split, &SplitSum::Rank::result);
}

TEST_P(SeveralDevices, CopiesAndEventsTakeTheirTurns) {
    const auto registry = open_several(GetParam(), {{"NDEV", "2"}});
    SplitSum split(*registry, {});
    const SplitSum::Rank& from = split.ranks[0];
    const SplitSum::Rank& to = split.ranks[1];
    ggml_set_output(from.partial);
    ggml_set_output(to.partial);
    const ggml_backend_event_ptr event(ggml_backend_event_new(&registry->devices[0].handle));
    const size_t bytes = ggml_nbytes(from.table);
    std::vector<Bytes> sent;
    std::vector<Bytes> at_source(8, Bytes(bytes));
    std::vector<Bytes> arrived = at_source;
    for (Random random(1); sent.size() < arrived.size();) {
        const size_t round = sent.size();
        sent.push_back(make_bytes(*from.table, uniform(), random));
        ggml_backend_tensor_set_async(from.backend.get(), from.table, sent[round].data(), 0, bytes);
        ggml_backend_graph_compute_async(from.backend.get(), from.graph);
        ggml_backend_tensor_copy_async(from.backend.get(), to.backend.get(), from.partial,
                                       to.table);
        ggml_backend_graph_compute_async(to.backend.get(), to.graph);
        ggml_backend_tensor_get_async(to.backend.get(), to.partial, arrived[round].data(), 0,
                                      bytes);
        ggml_backend_tensor_get_async(from.backend.get(), from.partial, at_source[round].data(), 0,
                                      bytes);
    }
    ggml_backend_event_record(event.get(), from.backend.get());
    ggml_backend_event_wait(to.backend.get(), event.get());
    ggml_backend_synchronize(to.backend.get());
    EXPECT_TRUE(arrived == sent);
    EXPECT_TRUE(at_source == sent);
}

void attention_layer(Builder& g, int64_t tokens) {
    ggml_tensor* x = g.input({256, tokens});
    ggml_tensor* q =
        ggml_mul_mat(g, g.weight(GGML_TYPE_Q4_0, {256, 256}), ggml_rms_norm(g, x, 1e-6F));
    q = ggml_permute(g, ggml_reshape_3d(g, q, 64, 4, tokens), 0, 2, 1, 3);
    ggml_tensor* k = g.state(GGML_TYPE_F16, {64, tokens == 1 ? 600 : 8, 2});
    ggml_tensor* seen = ggml_flash_attn_ext(g, q, k, k, nullptr, 0.125F, 0, 0);
    g.output(ggml_mul_mat(g, g.weight(GGML_TYPE_Q8_0, {256, 96}),
                          ggml_reshape_2d(g, seen, 256, tokens)));
    g.output(ggml_mul_mat(g, g.weight(GGML_TYPE_F16, {256, 33}), ggml_silu(g, x)));
}

template <class Kind> size_t shared_ops(const Plan& plan) {
    return std::ranges::count_if(plan.ops, [&](const PlannedOp& planned) {
        return planned.op.is<Kind>() && is_shared(plan, planned);
    });
}

TEST_P(SeveralDevices, AGroupOfCoresSplitsOpsAndGivesOneCoresBits) {
    for (const int64_t tokens : {1, 66}) {
        const Build build = [=](Builder& g) { attention_layer(g, tokens); };
        // Opened as the group is, so that both have the same units.
        const std::vector<Values> alone =
            test::run(Backend(GetParam(), {{"DEVICES", "HTP0"}}), build);
        const bool two = tokens == 1 || GetParam().name == "npu"; // FastRPC has no third core
        const Backend group(GetParam(),
                            {{"DEVICES", two ? "HTP0[0-1:0]" : "HTP0[0-2]"}, {"PROFILE", "1"}});
        EXPECT_TRUE(test::run(group, build) == alone);
        EXPECT_GE(shared_ops<MatMulOp>(group.plan()), 2U);
        EXPECT_EQ(shared_ops<AttentionOp>(group.plan()), 1U);
    }
}

TEST_P(SeveralDevices, ANodeThatIsRefusedAndGivenAnywayIsComputedByTheCpuBackend) {
    const Build build = [](Builder& g) {
        ggml_tensor* weight = g.weight(GGML_TYPE_Q8_0, {64, 64});
        ggml_tensor* rows = ggml_get_rows(g, weight, g.indices({3}, indices_below(64)));
        ggml_tensor* product = ggml_mul_mat(g, weight, g.input({64, 3}, byte_grid()));
        g.output(ggml_add(g, ggml_neg(g, product), ggml_neg(g, rows)));
    };
    const std::vector<Estimate> expected = Program::reference(build);
    Program program(backend({{"OPFILTER", "GET_ROWS"}}), build);
    ASSERT_NE(program.refused(), nullptr);
    for (int round = 0; round < 2; ++round) {
        ASSERT_EQ(program.compute(), GGML_STATUS_SUCCESS);
        EXPECT_EQ(difference(program.results(), expected), "");
    }
}

std::vector<pid_t> children() {
    std::vector<pid_t> found;
    for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
        std::ifstream in(thread.path() / "children");
        for (pid_t child = 0; in >> child;) {
            found.push_back(child);
        }
    }
    return found;
}

size_t shared_mappings_and_files() {
    size_t count = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    std::ifstream in("/proc/self/maps");
    for (std::string line; std::getline(in, line);) {
        count += line.find(" rw-s ") != std::string::npos ? 1 : 0;
    }
    return count;
}

// --gtest_repeat=100 makes it 200 times.
TEST(LostDevice, EndsAnAllReduceWithAnErrorAndLeaksNothing) {
#ifndef HEXLOOM_HAS_EMULATOR
    GTEST_SKIP() << "this build has no emulator";
#endif
    const Target emulator{"emulator", {{"TARGET", "emulator"}}};
    static Random random(1);
    const std::vector<pid_t> others = children();
    const size_t before = shared_mappings_and_files();
    for (const int signal : {SIGKILL, SIGSTOP}) {
        const LogCapture log;
        const auto registry = open_several(emulator, {{"NDEV", "2"}, {"TIMEOUT", "2"}});
        std::vector<pid_t> devices = children();
        std::erase_if(devices, [&](pid_t child) { return std::ranges::count(others, child) > 0; });
        ASSERT_EQ(devices.size(), 2U);
        SplitSum split(*registry, {});
        ASSERT_TRUE(split.reduce() && split.add());
        expect_sum(split, &SplitSum::Rank::result);
        // Far more than the devices get through before the signal.
        bool well = true;
        for (int round = 0; round < 2000 && well; ++round) {
            well = split.reduce() && split.add();
            if (round == 200) {
                std::this_thread::sleep_for(std::chrono::microseconds(random.between(0, 2000)));
                ASSERT_EQ(kill(random.pick(devices), signal), 0);
            }
        }
        split.synchronize();
        EXPECT_FALSE(well && split.add());
        EXPECT_FALSE(log.lines().empty());
    }
    EXPECT_EQ(children().size(), others.size());
    EXPECT_EQ(shared_mappings_and_files(), before);
}

std::string names_of(const Settings& settings) {
    std::string names;
    const auto registry = open_several(targets()[0], settings);
    for (const ggml::DeviceEntry& device : registry->devices) {
        names += text("{}/{} ", device.shared.name, device.shared.device->machine(0).cores);
    }
    return names;
}

TEST(DeviceList, NamesDevicesAsTheUserWroteThem) {
    EXPECT_EQ(names_of({{"NDEV", "3"}}), "LOOM0/1 LOOM1/1 LOOM2/1 ");
    EXPECT_EQ(names_of({{"NDEV", "3"}, {"DEVICES", " htp0:0 , HTP0:1\r\n"}}),
              "LOOM0:0/1 LOOM0:1/1 ");
    EXPECT_EQ(names_of({{"DEVICES", "HTP0[0-1:0],HTP1[0,2-3:1]"}}), "LOOM0/2 LOOM1/3 ");
    for (const char* bad :
         {"", ",", "17", "-1", "abc", "2,3", "HTP", "HTP0,HTP0:0", "HTP0[1-0]", "HTP0[0-1",
          "HTP0[0-99999999999]", "HTP0[0-1],HTP1", "HTP0:", "HTP0[]"}) {
        EXPECT_FALSE(parse_device_list(bad)) << bad;
    }
}

TEST(DeviceList, AnyTextIsRefusedOrGivesDevicesWithinTheLimits) {
    Random random(1);
    size_t accepted = 0;
    for (int round = 0; round < 20000; ++round) {
        std::string list;
        for (int64_t count = random.between(1, 9); count > 0; --count) {
            list += random.one_of(
                {"HTP0", "loom1", "1", "16", ",", ":", "-", "[", "]", "[0-", " ", "\xFF"});
        }
        for (const DeviceSpec& spec : parse_device_list(list).value_or(std::vector<DeviceSpec>{})) {
            ++accepted;
            ASSERT_TRUE(!spec.cores.empty() && spec.cores.back() < max_devices &&
                        spec.session < max_devices)
                << list;
        }
    }
    EXPECT_GT(accepted, 100U);
}

TEST(IgnoredOptions, EachSaysSoOnce) {
    for (const IgnoredOption& option : ignored_options()) {
        const LogCapture log;
        options_from({{option.name, "1"}});
        EXPECT_EQ(log.lines().size(), 1U) << option.name;
    }
}

} // namespace
} // namespace hexloom::test
