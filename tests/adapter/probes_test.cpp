#include <algorithm>
#include <set>

#include "adapter/meanings.h"
#include "adapter/node.h"
#include "support/harness.h"

namespace hexloom::test::probing {

using ggml::Probe;
using Finding = ggml::Prober::Finding;

class Probes : public testing::Test {
protected:
    /// This ggml's number for an op, or nothing if it has none.
    static std::optional<ggml_op> op_named(std::string_view name) {
        for (int op = 0; op < GGML_OP_COUNT; ++op) {
            if (name == ggml_op_name(static_cast<ggml_op>(op))) {
                return static_cast<ggml_op>(op);
            }
        }
        return std::nullopt;
    }

    /// The unary functions are one op, and so are the gated ones.
    static std::string_view op_behind(std::string_view name) {
        for (int function = 0; function < GGML_UNARY_OP_COUNT; ++function) {
            if (name == ggml_unary_op_name(static_cast<ggml_unary_op>(function))) {
                return "UNARY";
            }
        }
        return name.find("GLU") != std::string_view::npos ? "GLU" : name;
    }

    static const Probe& probe_of(std::string_view op) {
        return *std::ranges::find(ggml::probes(), op, &Probe::op);
    }

    static std::vector<int32_t> modes_of(const Probe& probe) {
        const auto up_to = [](int32_t end) {
            std::vector<int32_t> all(end);
            std::generate(all.begin(), all.end(), [next = 0]() mutable { return next++; });
            return all;
        };
        const std::map<std::string_view, std::vector<int32_t>> special = {
            {"UNARY", up_to(GGML_UNARY_OP_COUNT)},
            {"GLU", up_to(GGML_GLU_OP_COUNT)},
            {"TRI", up_to(4)},
            {"ROPE", {0, 2, 8, 24, 40}},
            {"ROPE_BACK", {0, 2, 8, 24, 40}},
            {"UPSCALE", {0, 1, 2, 0x101, 0x102, 0x201}}};
        return special.contains(probe.op) ? special.at(probe.op) : up_to(2);
    }

    ggml_backend_ptr cpu_{
        ggml_backend_dev_init(ggml_backend_get_device(reference_backend()), nullptr)};
    ggml::Prober prober_{cpu_.get(), {}};
};

TEST_F(Probes, EveryImporterHasOneAndAnOpsAreNeighbours) {
    std::vector<std::string_view> runs;
    for (const Probe& probe : ggml::probes()) {
        if (runs.empty() || runs.back() != probe.op) {
            runs.push_back(probe.op);
        }
    }
    std::set<std::string_view> imported;
    for (const auto family :
         {ggml::row_importers(), ggml::product_importers(), ggml::move_importers(),
          ggml::layer_importers(), ggml::image_importers()}) {
        for (const ggml::Importer& importer : family) {
            EXPECT_EQ(std::ranges::count(runs, op_behind(importer.op)), 1) << importer.op;
            imported.insert(op_behind(importer.op));
        }
    }
    EXPECT_EQ(runs.size(), imported.size());
}

TEST_F(Probes, EachRunsAndAgreesInEveryModeAndType) {
    size_t compared = 0;
    for (const Probe& probe : ggml::probes()) {
        const std::optional<ggml_op> op = op_named(probe.op);
        if (!op) {
            continue;
        }
        ggml_tensor source{};
        ggml_tensor like{.op = *op, .src = {&source}};
        const auto compare = [&] {
            const auto [finding, detail] = prober_.compare(probe, like);
            EXPECT_TRUE(finding == Finding::Same)
                << "row " << &probe - ggml::probes().data() << ", " << ggml_op_desc(&like) << " of "
                << ggml_type_name(source.type) << " in mode "
                << like.op_params[std::max(probe.scope.mode, 0)] << ": " << detail;
            ++compared;
        };
        if (probe.scope.each_type) {
            for (int type = 0; type < GGML_TYPE_COUNT; ++type) {
                source.type = static_cast<ggml_type>(type);
                if (is_real(ggml::type_of(source.type).value_or(Type::I8))) {
                    compare();
                }
            }
        } else if (probe.scope.mode >= 0) {
            std::ranges::transform(probe.params, like.op_params, &ggml::ProbeWord::bits);
            for (const int32_t mode : modes_of(probe)) {
                like.op_params[probe.scope.mode] = mode;
                if (probe.scope.applies == nullptr || probe.scope.applies(like)) {
                    compare();
                }
            }
        } else {
            compare();
        }
    }
    EXPECT_GT(compared, 200U);
}

/// A CPU backend that changes each node before it computes it.
void (*patch)(ggml_tensor& node);
decltype(ggml_backend_i::graph_compute) stock_compute;

ggml_status patched_compute(ggml_backend_t backend, ggml_cgraph* graph) {
    patch(*graph->nodes[0]);
    return stock_compute(backend, graph);
}

TEST_F(Probes, ASmallChangeOfMeaningShows) {
    stock_compute = std::exchange(cpu_->iface.graph_compute, patched_compute);
    const auto square_first = [](ggml_tensor& node) {
        const auto value = read_as<float>(node.op_params);
        write_as(node.op_params, value * value);
    };
    const std::pair<const char*, void (*)(ggml_tensor&)> patches[] = {
        {"RMS_NORM", square_first},
        {"NORM", square_first},
        {"L2_NORM", square_first},
        {"SOFT_MAX", [](ggml_tensor& node) { node.src[1] = nullptr; }},
        {"FLASH_ATTN_EXT", [](ggml_tensor& node) { std::swap(node.src[1], node.src[2]); }},
        {"FLASH_ATTN_EXT", [](ggml_tensor& node) { write_as(node.op_params, 0.1767F); }},
        {"ROPE", [](ggml_tensor& node) { node.op_params[2] = GGML_ROPE_TYPE_NEOX; }},
        {"ROPE", [](ggml_tensor& node) { node.op_params[7] = 0; }},
        {"SCALE", [](ggml_tensor& node) { node.op_params[1] = 0; }},
        {"ADD", [](ggml_tensor& node) { node.op = GGML_OP_SUB; }}};
    for (const auto& [op, change] : patches) {
        patch = change;
        EXPECT_TRUE(prober_.compare(probe_of(op), {.op = *op_named(op)}).finding ==
                    Finding::Different)
            << op;
    }
}

TEST_F(Probes, AnAbortInTheCpuBackendIsAFindingAndTheProgramLives) {
    stock_compute = std::exchange(cpu_->iface.graph_compute, patched_compute);
    patch = [](ggml_tensor& node) { GGML_ASSERT(node.src[2] != nullptr); };
    const ggml_abort_callback_t own = [](const char* /*message*/) {};
    const ggml_abort_callback_t before = ggml_set_abort_callback(own);
    EXPECT_TRUE(prober_.compare(probe_of("ADD"), {.op = GGML_OP_ADD}).finding ==
                Finding::Different);
    EXPECT_EQ(ggml_set_abort_callback(before), own);
    patch = [](ggml_tensor& /*node*/) {};
    EXPECT_TRUE(prober_.compare(probe_of("ADD"), {.op = GGML_OP_ADD}).finding == Finding::Same);
}

} // namespace hexloom::test::probing
