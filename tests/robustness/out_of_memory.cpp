// Fails each allocation of a whole session in turn: opening devices, loading a weight from a mapped
// file, reading it, computing, writing a row of it, and computing again. The session goes on after
// an error, as a server does. HEXLOOM_TEST_SEED chooses the numbers, and how long a shortage lasts.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <thread>

#include "../support/folder.h"
#include "adapter/guard.h"
#include "adapter/registry.h"
#include "diagnostics/log.h"
#include "failing_system.h"
#include "ggml-cpp.h"
#include "targets/cpu/cpu.h"
#include "targets/targets.h"

namespace hexloom::test {
namespace {

using Bytes = std::vector<uint8_t>;

constexpr int64_t rows = 64;
using Row = std::array<float, rows>;

std::atomic<bool> error_logged;

std::mt19937_64 seeded() {
    const char* seed = std::getenv("HEXLOOM_TEST_SEED");
    return std::mt19937_64(seed != nullptr ? std::stoull(seed) : 0);
}

/// Bytes that are small finite numbers as any type, in a file that is mapped as a model is.
class ModelFile {
public:
    explicit ModelFile(size_t size) {
        std::string contents(size, 0);
        std::ranges::generate(contents, [random = seeded()]() mutable { return random() % 31; });
        folder.write("model", contents);
        const int file = open((folder.path / "model").c_str(), O_RDONLY);
        bytes = {static_cast<uint8_t*>(mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0)), size};
        close(file);
        std::this_thread::sleep_for(std::chrono::milliseconds(25)); // a newer file is not cached
    }
    ~ModelFile() { munmap(bytes.data(), bytes.size()); }

    TemporaryFolder folder;
    std::span<uint8_t> bytes;
};

std::unique_ptr<ggml::Registry> open_registry(const Options& options) {
    log_sink = [](LogLevel level, const char*) {
        error_logged = error_logged || level == LogLevel::Error;
    };
    ggml_log_set([](ggml_log_level level, const char*,
                    void*) { error_logged = error_logged || level == GGML_LOG_LEVEL_ERROR; },
                 nullptr);
    return std::unique_ptr<ggml::Registry>(ggml::guarded<ggml::Registry*>(
        nullptr, [&] { return new ggml::Registry(open_devices(options), options); }));
}

/// Places the context's tensors that have no place yet.
ggml_backend_buffer_ptr place(ggml_context* context, ggml_backend_t backend, size_t bytes,
                              ggml_backend_buffer_usage usage) {
    ggml_backend_buffer_ptr buffer(ggml_backend_alloc_buffer(backend, bytes));
    if (!buffer) {
        return nullptr;
    }
    ggml_backend_buffer_set_usage(buffer.get(), usage);
    ggml_tallocr allocator = ggml_tallocr_new(buffer.get());
    for (ggml_tensor* tensor = ggml_get_first_tensor(context); tensor != nullptr;
         tensor = ggml_get_next_tensor(context, tensor)) {
        if (tensor->data == nullptr &&
            ggml_tallocr_alloc(&allocator, tensor) != GGML_STATUS_SUCCESS) {
            return nullptr;
        }
    }
    return buffer;
}

struct Setting {
    const char* name;
    const char* target;
    const char* devices = "1";
    int64_t columns = 64;
    size_t weight_buffer_bytes = 1 << 17;
    enum class Cache : uint8_t { None, Cold, Warm } cache = Cache::None;
};

std::ostream& operator<<(std::ostream& out, const Setting& setting) { return out << setting.name; }

/// What a session has seen. It allocates nothing itself.
struct Outcome {
    uint64_t allocations_to_load = 0;
    bool has_wrong_bytes = false;
    /// Before a row is written, after that, and once more. Nothing after an error.
    std::array<std::optional<Row>, 3> results;
};

class Session {
public:
    Session(const Setting& setting, const ModelFile& model)
        : setting_(setting), model_(model), row_bytes_(setting.columns / 32 * 34),
          read_(rows * row_bytes_), input_(setting.columns) {
        options_.targets = {setting.target};
        options_.devices = *parse_device_list(setting.devices);
        options_.workers = options_.devices.size() == 1 ? 2 : 1;
        options_.scratch_bytes = 1 << 17;
        if (setting.cache != Setting::Cache::None) {
            options_.weight_cache = model.folder.path / "cache";
        }
    }

    void prepare() {
        written_.assign(model_.bytes.begin(), model_.bytes.begin() + std::ssize(read_));
        if (setting_.cache == Setting::Cache::Cold) {
            std::filesystem::remove_all(options_.weight_cache);
        }
    }

    Outcome run() {
        const std::unique_ptr<ggml::Registry> registry = open_registry(options_);
        std::array<Rank, 2> all;
        const std::span ranks(all.data(), options_.devices.size());
        if (!registry || registry->devices.size() != ranks.size()) {
            return {};
        }
        ggml_backend_t backends[2] = {};
        for (size_t i = 0; i < ranks.size(); ++i) {
            backends[i] = ggml_backend_dev_init(&registry->devices[i].handle, nullptr);
            ranks[i].backend.reset(backends[i]);
            if (backends[i] == nullptr || !load(ranks[i])) {
                return {};
            }
        }
        const std::unique_ptr<void, void (*)(void*)> comm(
            ranks.size() > 1 ? ggml::comm_init(backends, ranks.size()) : nullptr, ggml::comm_free);
        Outcome outcome{.allocations_to_load = allocations_so_far()};
        for (size_t round = 0; round < outcome.results.size(); ++round) {
            for (const Rank& rank : ranks) {
                if (round == 1) {
                    const size_t at = 5 * row_bytes_;
                    std::copy_n(model_.bytes.begin(), row_bytes_, &written_[at]);
                    ggml_backend_tensor_set(rank.weight, &written_[at], at, row_bytes_);
                }
                ggml_backend_tensor_get(rank.weight, read_.data(), 0, read_.size());
                outcome.has_wrong_bytes |= read_ != written_;
            }
            if (ranks.size() == 1 || comm) {
                outcome.results[round] = compute(ranks, comm.get(), round);
            }
        }
        return outcome;
    }

private:
    struct Rank {
        ggml_backend_ptr backend;
        ggml_context_ptr context;
        ggml_backend_buffer_ptr weights, values;
        ggml_tensor *weight, *input, *partial, *result;
        ggml_cgraph* graph;
    };

    bool load(Rank& rank) const {
        rank.context.reset(ggml_init({.mem_size = 1 << 16, .no_alloc = true}));
        ggml_context* g = rank.context.get();
        rank.weight = ggml_new_tensor_2d(g, GGML_TYPE_Q8_0, setting_.columns, rows);
        rank.weights = place(g, rank.backend.get(), setting_.weight_buffer_bytes,
                             GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        if (!rank.weights) {
            return false;
        }
        ggml_backend_tensor_set(rank.weight, model_.bytes.data(), 0, read_.size());
        rank.input = ggml_new_tensor_1d(g, GGML_TYPE_F32, setting_.columns);
        ggml_tensor* normal = ggml_mul(g, ggml_rms_norm(g, rank.input, 1e-6F), rank.input);
        rank.partial = ggml_mul_mat(g, rank.weight, normal);
        rank.result = ggml_soft_max(g, rank.partial);
        rank.graph = ggml_new_graph_custom(g, 16, false);
        ggml_build_forward_expand(rank.graph, rank.result);
        rank.values = place(g, rank.backend.get(), 1 << 15, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
        return rank.values && ggml_backend_supports_op(rank.backend.get(), rank.result);
    }

    /// Each round has an input of its own, so that an earlier result cannot pass for its own.
    std::optional<Row> compute(std::span<const Rank> ranks, void* comm, size_t round) {
        for (size_t i = 0; i < input_.size(); ++i) {
            input_[i] = static_cast<float>((i + round) % 5);
        }
        ggml_tensor* partials[2] = {};
        for (size_t i = 0; i < ranks.size(); ++i) {
            ggml_backend_tensor_set_async(ranks[i].backend.get(), ranks[i].input, input_.data(), 0,
                                          ggml_nbytes(ranks[i].input));
            partials[i] = ranks[i].partial;
        }
        const auto queue = [&](int first, int end) {
            return std::ranges::all_of(ranks, [&](const Rank& rank) {
                ggml_cgraph part = *rank.graph;
                part.nodes += first;
                part.n_nodes = end - first;
                return ggml_backend_graph_compute_async(rank.backend.get(), &part) ==
                       GGML_STATUS_SUCCESS;
            });
        };
        const int nodes = ranks[0].graph->n_nodes;
        const auto reduce = [&] {
            const bool is_taken = ggml::comm_all_reduce(comm, partials);
            error_logged = error_logged || !is_taken; // no fault: ggml would sum by copies
            return is_taken;
        };
        const bool queued = comm == nullptr
                                ? queue(0, nodes)
                                : queue(0, nodes - 1) && reduce() && queue(nodes - 1, nodes);
        Row row{};
        ggml_backend_tensor_get_async(ranks[0].backend.get(), ranks[0].result, row.data(), 0,
                                      sizeof row);
        for (const Rank& rank : ranks) {
            ggml_backend_synchronize(rank.backend.get());
        }
        // A queue reports a failure with the next graph, and leaves NaN meanwhile.
        const bool is_spoilt =
            comm != nullptr && std::ranges::all_of(row, [](float x) { return std::isnan(x); });
        return queued && !is_spoilt ? std::optional(row) : std::nullopt;
    }

    const Setting& setting_;
    const ModelFile& model_;
    Options options_;
    size_t row_bytes_;
    Bytes read_, written_;
    std::vector<float> input_;
};

bool can_run(std::string_view target) { return target != "cpu" || best_instruction_set({}); }

class OutOfMemory : public testing::TestWithParam<Setting> {
protected:
    /// A shortage begins at one allocation in `step`, and `length` gives the number that fail.
    static void fail_in_turn(uint64_t step, const std::function<uint64_t()>& length) {
        if (!can_run(GetParam().target)) {
            GTEST_SKIP() << "this build has no host kernels";
        }
        step *= HEXLOOM_SAMPLE;
        const ModelFile model(1 << 17);
        Session session(GetParam(), model);
        const auto run = [&](uint64_t first, uint64_t count) {
            session.prepare();
            error_logged = false;
            fail_allocations(first, count);
            const Outcome outcome = session.run();
            return std::pair(outcome, stop_failing());
        };
        const auto expected = run(0, 0).first.results;
        ASSERT_TRUE(expected[0] && expected[1] && expected[2] && expected[0] != expected[1]);
        const auto [usual, needed] = run(0, 0);
        // A cache has no part in what follows loading.
        const uint64_t total =
            GetParam().cache == Setting::Cache::None ? needed.calls : usual.allocations_to_load;
        uint64_t right = 0, recovered = 0, stopped = 0;
        for (uint64_t number = seeded()() % step; number < total; number += step) {
            const auto [outcome, allocations] = run(number, length());
            EXPECT_FALSE(outcome.has_wrong_bytes) << "allocation " << number;
            for (size_t round = 0; round < expected.size(); ++round) {
                EXPECT_TRUE(!outcome.results[round] || outcome.results[round] == expected[round])
                    << "allocation " << number << ", round " << round;
            }
            EXPECT_TRUE(outcome.results == expected || error_logged) << "allocation " << number;
            // With several threads, a session may need a few allocations fewer than the last.
            (outcome.results == expected ? right
             : outcome.results[2]        ? recovered
                                         : stopped) += allocations.failures > 0 ? 1 : 0;
        }
        EXPECT_GT(recovered + stopped, total / step / 2);
        std::cout << right + recovered + stopped << " allocations failed in turn: " << right
                  << " gave the right results, " << recovered << " an error and then right ones, "
                  << stopped << " an error from then on\n";
    }
};

TEST_P(OutOfMemory, ForAMomentGivesAnErrorOrTheRightResult) {
    fail_in_turn(1, [] { return 1; });
}

TEST_P(OutOfMemory, ForAWhileOrForGoodGivesAnErrorOrTheRightResult) {
    const uint64_t step = std::string_view(GetParam().devices) == "1" ? 1 : 4; // threads are slow
    fail_in_turn(step, [random = seeded()]() mutable {
        return random() % 2 == 0 ? UINT64_MAX : 2 + random() % 8;
    });
}

const Setting settings[] = {
    {"checked", "checked"},
    {"two_devices", "checked", "2"},
    {"group", "checked", "LOOM0[0-1]"},
    {"large_buffer", "cpu", "1", 1024, 8 << 20}, // which a thread prefaults
    {"cold_cache", "cpu", "1", 1024, 1 << 17, Setting::Cache::Cold},
    {"warm_cache", "cpu", "1", 1024, 1 << 17, Setting::Cache::Warm},
};

INSTANTIATE_TEST_SUITE_P(, OutOfMemory, testing::ValuesIn(settings),
                         testing::PrintToStringParamName());

/// Weights of one shape and several types, in one buffer.
struct Weights {
    Weights(const char* target, int64_t columns, std::span<const ggml_type> types) {
        Options options;
        options.targets = {target};
        registry = open_registry(options);
        backend.reset(ggml_backend_dev_init(&registry->devices.at(0).handle, nullptr));
        for (const ggml_type type : types) {
            tensors.push_back(ggml_new_tensor_2d(context.get(), type, columns, rows));
        }
        buffer = place(context.get(), backend.get(), 8 << 20, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    }

    [[nodiscard]] bool is_tiled(const ggml_tensor* tensor) const {
        const ggml::BufferState& state = *ggml::state_of(buffer.get());
        return state.buffer->has_tiles(ggml::offset_of(*tensor, state), 1);
    }

    std::unique_ptr<ggml::Registry> registry;
    ggml_backend_ptr backend;
    ggml_context_ptr context{ggml_init({.mem_size = 1 << 16, .no_alloc = true})};
    ggml_backend_buffer_ptr buffer;
    std::vector<ggml_tensor*> tensors;
};

TEST(ReadingAndWriting, AllocateNothing) {
    constexpr ggml_type types[] = {GGML_TYPE_Q4_0,  GGML_TYPE_Q8_0,  GGML_TYPE_Q6_K,
                                   GGML_TYPE_IQ2_S, GGML_TYPE_MXFP4, GGML_TYPE_F16};
    const ModelFile model(1 << 19);
    Bytes read(model.bytes.size());
    for (const char* target : {"checked", "cpu"}) {
        if (!can_run(target)) {
            continue;
        }
        const Weights weights(target, 4096, types);
        size_t tiled = 0;
        count_allocations();
        for (ggml_tensor* tensor : weights.tensors) {
            ggml_backend_tensor_set(tensor, model.bytes.data(), 0, ggml_nbytes(tensor));
            tiled += weights.is_tiled(tensor) ? 1 : 0;
        }
        for (ggml_tensor* tensor : weights.tensors) {
            ggml_backend_tensor_get(tensor, read.data(), 0, ggml_nbytes(tensor));
            ggml_backend_tensor_get(tensor, read.data(), 1001, 777);
            ggml_backend_tensor_set(tensor, read.data(), 1001, 777);
            ggml_backend_tensor_set(tensor, read.data(), 0, ggml_nbytes(tensor));
            ggml_backend_tensor_memset(tensor, 0, 5, 5);
        }
        ggml_backend_buffer_clear(weights.buffer.get(), 0);
        const Allocations allocations = stop_failing();
        EXPECT_EQ(tiled, std::size(types) - 1) << target;
        // The thread that prefaults a large buffer only saves time.
        EXPECT_EQ(allocations.calls - allocations.threads, 0U) << target;
    }
}

TEST(ReadingAndWriting, KeepTheBytesWhenTheAddressSpaceIsFull) {
    constexpr ggml_type type = GGML_TYPE_Q8_0;
    const Weights weights("checked", 14336, {&type, 1});
    ggml_tensor* weight = weights.tensors[0];
    const ModelFile model(ggml_nbytes(weight));
    Bytes written(model.bytes.begin(), model.bytes.end());
    Bytes first(written.size()), second(written.size());
    ggml_backend_tensor_set(weight, written.data(), 0, written.size());
    ASSERT_TRUE(weights.is_tiled(weight));
    std::fill_n(&written[weight->nb[1]], weight->nb[1], 7);

    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    rlimit usual{};
    getrlimit(RLIMIT_AS, &usual);
    const rlimit tight{pages * sysconf(_SC_PAGESIZE) + (64 << 10), usual.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_AS, &tight), 0);
    fail_allocations(0, UINT64_MAX); // or the heap might have room left from other tests
    ggml_backend_tensor_get(weight, first.data(), 0, first.size());
    ggml_backend_tensor_set(weight, &written[weight->nb[1]], weight->nb[1], weight->nb[1]);
    stop_failing();
    setrlimit(RLIMIT_AS, &usual);

    ggml_backend_tensor_get(weight, second.data(), 0, second.size());
    EXPECT_TRUE(std::ranges::equal(first, model.bytes));
    EXPECT_TRUE(second == written);
}

} // namespace
} // namespace hexloom::test
