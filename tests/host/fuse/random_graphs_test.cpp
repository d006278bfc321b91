// Random graphs must give the same bits fused and unfused, with any workers and any budget, and
// what ggml's CPU backend gives. HEXLOOM_TEST_GRAPHS and HEXLOOM_TEST_SEED say how many, and from
// where.

#include <algorithm>
#include <set>

#include "support/harness.h"
#include "support/random/grower.h"

namespace hexloom::test::random_graphs_test {
namespace {

constexpr uint64_t graphs_per_device = 50;
/// From this many graphs on, every rule must have fired.
constexpr uint64_t enough_graphs = 1000;

Settings random_settings(Random& random, uint64_t fusions) {
    return {{"OPFUSION", text("{}", fusions)},
            {"NHVX", text("{}", random.between(1, 6))},
            {"VTCM_SIZE", random.one_of({"64K", "96K", "256K", "2M"})},
            {"OPBATCH", random.one_of({"1", "3", "2048", "2048"})}};
}

/// Bytes that an op uses, at their final addresses.
struct Access {
    uint32_t buffer;
    uint64_t begin;
    uint64_t end;
    bool writes;
};

std::vector<Access> accesses(const Plan& plan, const PlannedOp& planned) {
    const Solution& solution = planned.solution;
    const uint64_t spill = planned.spills ? solution.scratch.bytes() * plan.machine.workers : 0;
    std::vector<Access> all{
        {plan.arena(), planned.workspace_at, planned.workspace_at + solution.workspace_bytes, true},
        {plan.arena(), planned.spill_at, planned.spill_at + spill, true}};
    for (const View& view : planned.op.operands) {
        const Value& value = plan.graph.values[view.value];
        const uint64_t begin = value.offset + view.offset;
        const uint64_t bytes = view.use == Use::None ? 0 : view.extent();
        all.push_back({value.buffer, begin, begin + bytes, view.use == Use::Write});
    }
    return all;
}

/// Tiny ops seldom really run at once, so a missing barrier has to be read from the plan.
std::string find_race(const Plan& plan) {
    for (auto a = plan.ops.begin(); a != plan.ops.end(); ++a) {
        for (auto b = a + 1; b != plan.ops.end() && b->stage <= a->last_stage(); ++b) {
            const std::vector<Access> others = accesses(plan, *b);
            for (const Access& x : accesses(plan, *a)) {
                if (std::ranges::any_of(others, [&](const Access& y) {
                        return x.buffer == y.buffer && (x.writes || y.writes) &&
                               std::max(x.begin, y.begin) < std::min(x.end, y.end);
                    })) {
                    return text("{} and {} share a stage and memory", a->op.name, b->op.name);
                }
            }
        }
    }
    return {};
}

/// The unit rounds otherwise than vectors do, and whether an op gets it depends on the budget.
bool uses_matrix_unit(const Plan& plan) {
    return std::ranges::any_of(plan.ops, [](const PlannedOp& planned) {
        return planned.solution.kernel->needs == Unit::HmxHalves ||
               planned.solution.kernel->needs == Unit::HmxBytes;
    });
}

/// So does a prompt's rope on the NPU, if it takes a norm or its weights along.
bool fuses_into_heads(const Plan& plan) {
    return std::ranges::any_of(plan.ops, [](const PlannedOp& planned) {
        return planned.solution.kernel->name == std::string_view("rows-heads") &&
               planned.op.as<RowsOp>().program.steps.count > 1;
    });
}

/// So do the NPU's vector kernels, each with an order of its own. Counts the weights, and the
/// attentions, that each takes.
void count_by_kernel(const Plan& plan, std::map<const Kernel*, size_t>& counts) {
    for (const PlannedOp& planned : plan.ops) {
        if (const auto* matmul = std::get_if<MatMulOp>(&planned.op.meaning);
            !plan.machine.same_sums && (matmul != nullptr || planned.op.is<AttentionOp>())) {
            counts[planned.solution.kernel] += matmul != nullptr ? matmul->part_count : 1;
        }
    }
}

struct Tally {
    std::set<std::string> fired;
    uint64_t results = 0;
    uint64_t vague_results = 0; ///< whose bound is above a tenth of their size
};

/// Two devices with random settings: one fuses, and one does not.
class Trial {
public:
    Trial(const Target& target, Random random)
        : mask_(random.one_in(4) ? random.bits() >> 33 << 1 : 1),
          settings_(random_settings(random, mask_)), fusing_(target, settings_),
          plain_(target, random_settings(random, 0)) {}

    /// Says what is wrong, or nothing.
    std::string fault(const std::vector<uint64_t>& seeds, Tally& tally) const {
        const Build build = random_graph(seeds);
        Program fused(fusing_, build);
        const std::string found = compare(build, fused, Random(seeds[0]), tally);
        return found.empty() ? found
                             : text("{}\n{}{}with {}", found, fused.describe(),
                                    describe(fusing_.plan()), testing::PrintToString(settings_));
    }

private:
    [[nodiscard]] bool allows(std::string_view rule) const {
        return mask_ == 1 || (mask_ & std::ranges::find(rule_table(), rule, &Rule::name)->bit) != 0;
    }

    std::string compare(const Build& build, Program& fused, Random random, Tally& tally) const {
        std::vector<int> cuts;
        if (random.one_in(4)) {
            cuts.push_back(static_cast<int>(random.between(0, ggml_graph_n_nodes(fused.graph()))));
        }
        std::vector<Attempt> attempts;
        bool exact = true;
        std::map<const Kernel*, size_t> taken[2]; // fused, and not
        const auto note_attempts = [&] {
            count_by_kernel(fusing_.plan(), taken[0]);
            exact = exact && !uses_matrix_unit(fusing_.plan()) && !fuses_into_heads(fusing_.plan());
            std::ranges::copy(fusing_.plan().attempts, std::back_inserter(attempts));
        };
        Program unfused(plain_, build);
        if (fused.compute(cuts, note_attempts) != GGML_STATUS_SUCCESS ||
            unfused.compute() != GGML_STATUS_SUCCESS) {
            return "it failed";
        }
        count_by_kernel(plain_.plan(), taken[1]);
        exact = exact && !uses_matrix_unit(plain_.plan()) && taken[0] == taken[1];
        for (const Attempt& attempt : attempts) {
            if (!allows(attempt.rule)) {
                return text("{} was tried without its bit", attempt.rule);
            }
            if (attempt.reason.empty()) {
                tally.fired.insert(attempt.rule);
            }
        }
        std::vector<Estimate> expected = Program::reference(build);
        const std::vector<Values> apart = unfused.results();
        if (const std::string found = difference(apart, expected); !found.empty()) {
            return "unfused, against ggml: " + found;
        }
        for (size_t i = 0; i < expected.size(); ++i) {
            ++tally.results;
            tally.vague_results += expected[i].error > largest(expected[i].values) / 10 ? 1 : 0;
            expected[i] = exact ? Estimate{apart[i]} : expected[i];
        }
        if (const std::string found = difference(fused.results(), expected); !found.empty()) {
            return text("fused, cut at {}, against {}{}", testing::PrintToString(cuts),
                        exact ? "unfused: " : "ggml: ", found);
        }
        return find_race(fusing_.plan()) + find_race(plain_.plan());
    }

    uint64_t mask_;
    Settings settings_;
    Backend fusing_;
    Backend plain_;
};

/// Leaves out each pattern without which the graph still fails, and gives the last fault.
std::string shrink(const Trial& trial, std::vector<uint64_t> seeds, std::string fault) {
    Tally unused;
    for (size_t i = seeds.size(); i-- > 0 && seeds.size() > 1;) {
        std::vector<uint64_t> fewer = seeds;
        fewer.erase(fewer.begin() + static_cast<ptrdiff_t>(i));
        if (std::string found = trial.fault(fewer, unused); !found.empty()) {
            seeds = fewer;
            fault = std::move(found);
        }
    }
    return fault;
}

ON_EVERY_TARGET(RandomGraphs);

TEST_P(RandomGraphs, AgreeFusedUnfusedAndWithGgml) {
    const uint64_t first = from_environment("HEXLOOM_TEST_SEED", 0);
    const uint64_t count =
        from_environment("HEXLOOM_TEST_GRAPHS", GetParam().emulated() ? 100 : 2000);
    Tally tally;
    std::optional<Trial> trial;
    for (uint64_t seed = first; seed < first + count; ++seed) {
        if (!trial || seed % graphs_per_device == 0) {
            trial.emplace(GetParam(), Random(seed / graphs_per_device));
        }
        Random random(seed);
        std::vector<uint64_t> seeds(random.between(1, 4));
        std::ranges::generate(seeds, [&] { return random.bits(); });
        if (const std::string fault = trial->fault(seeds, tally); !fault.empty()) {
            FAIL() << "HEXLOOM_TEST_SEED=" << seed << ": " << shrink(*trial, seeds, fault);
        }
    }
    if (count >= enough_graphs) {
        EXPECT_LT(tally.vague_results, tally.results / 4);
        for (const Rule& rule : rule_table()) {
            // One needs several devices, and one a prompt on the matrix unit. They are tested
            // there.
            EXPECT_TRUE(tally.fired.contains(rule.name) ||
                        rule.name == std::string_view("ALLREDUCE_ADD") ||
                        rule.name == std::string_view("ATTENTION_HADAMARD"))
                << rule.name << " never fired";
        }
    }
}

} // namespace
} // namespace hexloom::test::random_graphs_test
