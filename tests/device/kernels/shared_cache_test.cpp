// A sequence's attention has the same bits in whichever cells of a cache its keys lie, and whoever
// else is in the batch.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/harness.h"

namespace hexloom::test::shared_cache_test {
namespace {

constexpr ggml_type f16 = GGML_TYPE_F16;
constexpr int64_t width = 32;
constexpr int64_t heads = 2; ///< of queries; they share one KV head
constexpr int64_t length = 310;
constexpr int64_t cells = 512;
const Settings invariant{{"BATCH_INVARIANT", "1"}, {"NHVX", "3"}};

ON_EVERY_TARGET(SharedCache);

struct Token {
    int64_t sequence = -1;
    int64_t position = 0;
    int64_t cell = 0;
};

using Batch = std::vector<Token>;

struct Layer {
    ggml_type cache = f16;
    int64_t window = length; ///< keys that a token sees
    float max_bias = 0;
};

/// Numbers that depend on a token's sequence and position alone.
ggml_tensor* rows_of(Builder& g, const Batch& batch, int64_t columns, int64_t kind) {
    return g.input({columns, std::ssize(batch)}, [&](int64_t i, Random&) {
        const Token& token = batch[i / columns];
        return Random(((token.sequence * 1000 + token.position) * 100 + i % columns) * 3 + kind)
            .real(-2, 2);
    });
}

ggml_tensor* mask_of(Builder& g, const Batch& batch, const Batch& keys, const Layer& layer) {
    const int64_t count = std::ssize(keys);
    const Fill fill = [&](int64_t i, Random&) {
        const Token& query = batch[i / count];
        const int64_t back = query.position - keys[i % count].position;
        if (keys[i % count].sequence != query.sequence || back < 0 || back >= layer.window) {
            return -INFINITY;
        }
        return layer.max_bias > 0 ? static_cast<float>(-back) : 0.0F;
    };
    return g.input({count, std::ssize(batch)}, fill, f16);
}

ggml_tensor* attend(Builder& g, const Batch& batch, ggml_tensor* k, ggml_tensor* v,
                    const Batch& keys, const Layer& layer) {
    ggml_tensor* q =
        ggml_reshape_3d(g, rows_of(g, batch, width * heads, 0), width, heads, std::ssize(batch));
    return g.output(ggml_flash_attn_ext(g, ggml_permute(g, q, 0, 2, 1, 3), k, v,
                                        mask_of(g, batch, keys, layer), 0.2F, layer.max_bias, 0));
}

/// As llama.cpp does it. The results are the two caches, and then one for each batch.
Build decode(const std::vector<Batch>& batches, const Layer& layer) {
    return [=](Builder& g) {
        ggml_tensor* k = g.state(layer.cache, {width, cells});
        ggml_tensor* v = g.state(layer.cache, {width, cells});
        Batch owners;
        for (const Batch& batch : batches) {
            for (const Token& token : batch) {
                owners.resize(std::max(std::ssize(owners), align_up(token.cell + 1, 32)));
                owners[token.cell] = token;
            }
            const Fill cell = [&](int64_t i, Random&) { return static_cast<float>(batch[i].cell); };
            ggml_tensor* where = g.input({std::ssize(batch)}, cell, GGML_TYPE_I64);
            const auto written = [&](ggml_tensor* cache, int64_t kind) {
                g.expand(ggml_set_rows(g, cache, rows_of(g, batch, width, kind), where));
                return ggml_view_2d(g, cache, width, std::ssize(owners), cache->nb[1], 0);
            };
            ggml_tensor* keys = written(k, 1);
            attend(g, batch, keys, written(v, 2), owners, layer);
        }
    };
}

/// The results of sequence 0, whose tokens come in order.
Values own_results(std::span<const Values> results, const std::vector<Batch>& batches) {
    Values own;
    for (size_t b = 0; b < batches.size(); ++b) {
        for (size_t i = 0; i < batches[b].size(); ++i) {
            const auto row = results.last(batches.size())[b].begin() + i * width * heads;
            own.insert(own.end(), row, row + (batches[b][i].sequence == 0 ? width * heads : 0));
        }
    }
    return own;
}

bool same_bits(const Values& a, const Values& b) {
    return !a.empty() && a.size() == b.size() &&
           std::ranges::all_of(a, [](float x) { return std::isfinite(x); }) &&
           std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
}

Batch alone(int64_t tokens = length) {
    Batch batch;
    for (int64_t i = 0; i < tokens; ++i) {
        batch.push_back({0, i, i});
    }
    return batch;
}

/// Two other sequences have tokens between those of sequence 0. Cells come in runs, from anywhere,
/// and those that a window has left behind are used again.
std::vector<Batch> among_others(const Layer& layer) {
    Random random(5);
    std::vector<Batch> batches;
    Batch owners(cells);
    int64_t positions[3] = {};
    int64_t head = 400;
    for (const int64_t tokens : {20, 1, 2, 130, 1, 70, 62, 1, 1, 5, 1, 15, 1}) {
        Batch& batch = batches.emplace_back();
        const auto add = [&](int64_t sequence) {
            head = random.one_in(40) ? random.between(0, cells - 1) : head;
            while (owners[head].sequence >= 0) {
                head = (head + 1) % cells;
            }
            batch.push_back(owners[head] = {sequence, positions[sequence]++, head});
        };
        for (int64_t i = 0; i < tokens; ++i) {
            if (random.one_in(tokens > 2 ? 25 : 2)) {
                add(random.between(1, 2));
            }
            add(0);
        }
        for (Token& owner : owners) {
            if (owner.sequence == 0 && owner.position + layer.window <= positions[0]) {
                owner = {};
            }
        }
    }
    return batches;
}

TEST_P(SharedCache, GivesASequenceTheSameBitsInAnyCellsAndAmongOthers) {
    for (const Layer& layer : {Layer{}, Layer{GGML_TYPE_Q8_0}, Layer{f16, 70, 8}}) {
        SCOPED_TRACE(text("{}, a window of {}", ggml_type_name(layer.cache), layer.window));
        const Values expected = run(decode({alone()}, layer), invariant).back();
        const std::vector<Batch> batches = among_others(layer);
        const Build build = decode(batches, layer);
        Program program(backend(invariant), build);
        std::vector<int> cuts; // each batch is a graph of its own
        for (int i = 1; i < ggml_graph_n_nodes(program.graph()); ++i) {
            if (ggml_graph_node(program.graph(), i - 1)->op == GGML_OP_FLASH_ATTN_EXT) {
                cuts.push_back(i);
            }
        }
        ASSERT_EQ(program.compute(cuts), GGML_STATUS_SUCCESS);
        EXPECT_EQ(difference(program.results(), Program::reference(build)), "");
        EXPECT_TRUE(same_bits(own_results(program.results(), batches), expected));
    }
}

// In a cache of one segment, the slots of a window can touch two.
TEST_P(SharedCache, GivesAWindowTheSameBitsInARingThatWrapsAround) {
    const Layer layer{f16, 30};
    const Batch all = alone();
    std::vector<Batch> batches;
    for (int64_t done = 0; done < length; done += std::ssize(batches.back())) {
        const int64_t tokens = std::min<int64_t>(batches.size() % 2 == 0 ? 32 : 1, length - done);
        for (Token& token : batches.emplace_back(&all[done], &all[done] + tokens)) {
            token.cell %= 64;
        }
    }
    EXPECT_TRUE(same_bits(own_results(run(decode(batches, layer), invariant), batches),
                          run(decode({all}, layer), invariant).back()));
}

TEST_P(SharedCache, TakesCellsThatTheHostWritesForTheYoungest) {
    const auto after_restoring = [&](bool was_reversed) {
        Batch prompt = alone(40);
        for (Token& token : prompt) {
            token.cell = was_reversed ? 39 - token.cell : token.cell;
        }
        Program program(backend(invariant), decode({prompt, {{0, 40, 40}}}, {}));
        int cut = 1;
        while (ggml_graph_node(program.graph(), cut - 1)->op != GGML_OP_FLASH_ATTN_EXT) {
            ++cut;
        }
        bool restored = false;
        const auto restore = [&] {
            for (const int source : {1, 2}) {
                ggml_tensor* cache =
                    ggml_graph_node(program.graph(), cut - 1)->src[source]->view_src;
                Random random(source);
                const Bytes saved = make_bytes(*cache, uniform(), random);
                ggml_backend_tensor_set(cache, saved.data(), 0, restored ? 0 : 40 * cache->nb[1]);
            }
            restored = true;
        };
        EXPECT_EQ(program.compute(std::array{cut}, restore), GGML_STATUS_SUCCESS);
        return program.results().back();
    };
    EXPECT_TRUE(same_bits(after_restoring(true), after_restoring(false)));
}

// An encoder has no cache: its keys are those of the batch. A cache that the graph does not write
// has no history.
TEST_P(SharedCache, RanksKeysByTheirCellsWhereThereIsNoHistory) {
    for (const bool computed : {false, true}) {
        const Layer layer{f16, computed ? 21 : length};
        const auto results = [&](const Batch& batch) {
            const Build build = [&](Builder& g) {
                const auto cache = [&](int64_t kind) {
                    ggml_tensor* rows = rows_of(g, batch, width, kind);
                    return computed ? ggml_cast(g, rows, f16) : rows;
                };
                attend(g, batch, cache(1), cache(2), batch, layer);
            };
            return own_results(run(build, invariant), {batch});
        };
        Batch later = alone(60);
        later.insert(later.begin(), {{1, 0}, {1, 1}, {1, 2}});
        Batch with_holes = later;
        with_holes.insert(with_holes.begin() + 30, {{1, 3}, {2, 0}});
        EXPECT_TRUE(same_bits(results(later), results(alone(60)))) << computed;
        EXPECT_TRUE(same_bits(results(with_holes), results(alone(60)))) << computed;
    }
}

TEST_P(SharedCache, KeepsAHistoryForEachStreamOfACache) {
    constexpr int64_t each = 64;
    const Batch batch = alone(40);
    const Values expected = run(decode({batch}, {}), invariant).back();
    Batch both = batch;
    both.insert(both.end(), batch.begin(), batch.end());
    // Streams 1 and 2 hold the same sequence; in the second, its cells descend.
    const Fill cell = [](int64_t i, Random&) {
        return static_cast<float>(i < 40 ? each + i : 3 * each - 1 - (i - 40));
    };
    const Fill causal = [](int64_t i, Random&) {
        const int64_t position = i < 40 * each ? i % each : each - 1 - i % each;
        return position <= i / each % 40 ? 0 : -INFINITY;
    };
    const Build build = [&](Builder& g) {
        ggml_tensor* where = g.input({80}, cell, GGML_TYPE_I64);
        const auto cached = [&](int64_t kind) {
            ggml_tensor* cache = g.state(f16, {width, 3 * each});
            g.expand(ggml_set_rows(g, cache, rows_of(g, both, width, kind), where));
            const size_t stream = each * cache->nb[1];
            return ggml_view_4d(g, cache, width, each, 1, 2, cache->nb[1], stream, stream, stream);
        };
        ggml_tensor* k = cached(1);
        ggml_tensor* v = cached(2);
        ggml_tensor* q =
            ggml_reshape_4d(g, rows_of(g, both, width * heads, 0), width, heads, 40, 2);
        g.output(ggml_flash_attn_ext(g, ggml_permute(g, q, 0, 2, 1, 3), k, v,
                                     g.input({each, 40, 1, 2}, causal, f16), 0.2F, 0, 0));
    };
    const Values twice = run(build, invariant).back();
    const auto middle = twice.begin() + std::ssize(expected);
    EXPECT_TRUE(same_bits({twice.begin(), middle}, expected));
    EXPECT_TRUE(same_bits({middle, twice.end()}, expected));
}

} // namespace
} // namespace hexloom::test::shared_cache_test
