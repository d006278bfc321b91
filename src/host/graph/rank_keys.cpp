#include <algorithm>
#include <map>

#include "host/graph/graph.h"

namespace hexloom {
namespace {

constexpr size_t no_writer = SIZE_MAX;
/// A model has a mask for each kind of layer, or else one for each layer.
constexpr size_t most_open_rankings = 4;

/// An op's results, for as long as later layers can use them.
struct Ranking {
    View mask;
    std::optional<View> written;
    uint64_t first_cell = 0;
    uint64_t sequence_cells = 0;
    View ranks;
    View order;

    [[nodiscard]] bool serves(const Ranking& other) const {
        return mask.same_elements(other.mask) && first_cell == other.first_cell &&
               sequence_cells == other.sequence_cells &&
               (written && other.written ? written->same_elements(*other.written)
                                         : !written && !other.written);
    }
};

class KeyRanking {
public:
    KeyRanking(Graph& graph, const FindHistory& find_history)
        : graph_(graph), find_history_(find_history), writers_(graph.values.size(), no_writer) {}

    void run() {
        for (size_t at = 0; at < graph_.ops.size(); ++at) {
            if (graph_.ops[at].is<AttentionOp>()) {
                rank(at);
            }
            for (const View& view : graph_.ops[at].operands) {
                if (view.use == Use::Write) {
                    writers_[view.value] = at;
                    std::erase_if(open_, [&](const Ranking& ranking) {
                        return graph_.overlap(view, ranking.mask);
                    });
                }
            }
        }
        insert_ops();
    }

private:
    void rank(size_t at) {
        Op& op = graph_.ops[at];
        auto& attention = op.as<AttentionOp>();
        if (attention.mask == no_operand) {
            return;
        }
        const View key = op.operands[attention.key];
        const View query = op.operands[attention.query];
        Ranking wanted{.mask = op.operands[attention.mask]};
        View& mask = wanted.mask;
        if (mask.shape[2] > 1 || mask.shape[0] < key.shape[1] || mask.shape[1] < query.shape[1]) {
            return;
        }
        mask.shape = {key.shape[1], query.shape[1], 1, mask.shape[3]};
        const size_t writer = writers_[key.value];
        if (writer != no_writer && key.shape[3] == mask.shape[3] &&
            key.shape[3] == query.shape[3]) {
            find_cells(graph_.ops[writer], key, wanted);
        }
        auto found =
            std::ranges::find_if(open_, [&](const Ranking& r) { return r.serves(wanted); });
        if (found == open_.end()) {
            add_op(at, key, wanted);
            if (open_.size() == most_open_rankings) {
                open_.erase(open_.begin());
            }
            found = open_.insert(open_.end(), wanted);
        }
        attention.ranks = op.add(found->ranks, Use::Read);
        attention.order = op.add(found->order, Use::Read);
    }

    /// If `writer` puts rows into the cells of a cache, and each key lies in one of those.
    static void find_cells(const Op& writer, const View& key, Ranking& ranking) {
        const auto* rows = std::get_if<RowsOp>(&writer.meaning);
        if (rows == nullptr || rows->sink.index == no_operand || rows->sink.dimension != 1) {
            return;
        }
        const View& cache = writer.operands[rows->sink.tensor];
        const uint64_t cell = cache.stride[1];
        if (cache.rows() != cache.shape[1] || cell == 0 || key.stride[1] != cell ||
            key.offset < cache.offset || (key.shape[3] > 1 && key.stride[3] % cell != 0)) {
            return;
        }
        const uint64_t first = (key.offset - cache.offset) / cell;
        const uint64_t step = key.shape[3] > 1 ? key.stride[3] / cell : 0;
        if (first + (key.shape[3] - 1) * step + key.shape[1] <= cache.shape[1]) {
            ranking.written = writer.operands[rows->sink.index];
            ranking.first_cell = first;
            ranking.sequence_cells = step;
        }
    }

    [[nodiscard]] bool writes(size_t at, const View& view) const {
        return std::ranges::any_of(graph_.ops[at].operands, [&](const View& own) {
            return own.use == Use::Write && graph_.overlap(own, view);
        });
    }

    View temporary(const char* name, const Shape& shape) {
        const View view = contiguous_view(Type::I32, shape, graph_.values.size());
        graph_.values.push_back({.name = name, .bytes = view.bytes(), .is_private = true});
        return view;
    }

    /// The op follows the cache's writer as closely as the mask allows: they can share a stage, and
    /// ggml may reuse the memory of the indices.
    void add_op(size_t attention, const View& key, Ranking& ranking) {
        const Shape& shape = ranking.mask.shape;
        ranking.ranks = temporary(
            "key ranks", {sizeof(KeyRanks) / 4 + most_periods(shape[0]), shape[1], 1, shape[3]});
        ranking.order = temporary("key order", {shape[0], 1, 1, shape[3]});
        Op op{.name = "RANK_KEYS", .nodes = 0};
        RankKeysOp params{.mask = op.add(ranking.mask, Use::Read),
                          .ranks = op.add(ranking.ranks, Use::Write),
                          .order = op.add(ranking.order, Use::Write),
                          .whole_sequences = graph_.values[key.value].is_private};
        const size_t writer = writers_[key.value];
        size_t place = attention;
        while (writer != no_writer && place - 1 > writer && !writes(place - 1, ranking.mask)) {
            --place;
        }
        bool has_indices = ranking.written && std::ranges::count(recorded_, writer) == 0;
        for (size_t at = writer; has_indices && at < place; ++at) {
            has_indices = !writes(at, *ranking.written);
        }
        if (has_indices) {
            const Op& rows = graph_.ops[writer];
            if (const auto history = find_history_(rows.operands[rows.as<RowsOp>().sink.tensor])) {
                recorded_.push_back(writer);
                params.history = op.add(*history, Use::Write);
                params.written = op.add(*ranking.written, Use::Read);
                params.first_cell = static_cast<uint32_t>(ranking.first_cell);
                params.sequence_cells = static_cast<uint32_t>(ranking.sequence_cells);
            }
        }
        op.meaning = params;
        added_.emplace(place, std::move(op));
    }

    void insert_ops() {
        if (added_.empty()) {
            return;
        }
        std::vector<Op> ops;
        ops.reserve(graph_.ops.size() + added_.size());
        auto added = added_.begin();
        for (size_t at = 0; at < graph_.ops.size(); ++at) {
            for (; added != added_.end() && added->first == at; ++added) {
                ops.push_back(std::move(added->second));
            }
            ops.push_back(std::move(graph_.ops[at]));
        }
        graph_.ops = std::move(ops);
    }

    Graph& graph_;
    const FindHistory& find_history_;
    std::vector<size_t> writers_; ///< of each value, the last so far
    std::vector<Ranking> open_;
    std::vector<size_t> recorded_;    ///< the writers that a history has been told of
    std::multimap<size_t, Op> added_; ///< by the op that each comes before
};

} // namespace

void rank_keys(Graph& graph, const FindHistory& find_history) {
    KeyRanking(graph, find_history).run();
}

} // namespace hexloom
