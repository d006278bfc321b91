#include "support/split.h"

#include <cmath>
#include <stdexcept>

#include "adapter/backend.h"
#include "targets/targets.h"

namespace hexloom::test {

std::unique_ptr<ggml::Registry> open_several(const Target& target, Settings settings) {
    settings.insert(target.settings.begin(), target.settings.end());
    settings.emplace("NHVX", "1");
    const Options options = options_from(settings);
    return std::make_unique<ggml::Registry>(open_devices(options), options);
}

SplitSum::SplitSum(ggml::Registry& registry, const SumShape& shape, uint64_t seed) : shape_(shape) {
    std::vector<ggml_backend_t> backends;
    for (ggml::DeviceEntry& device : registry.devices) {
        Rank& rank = ranks.emplace_back();
        rank.backend.reset(backends.emplace_back(ggml_backend_dev_init(&device.handle, nullptr)));
        rank.context.reset(ggml_init({size_t{1} << 18, nullptr, true}));
        ggml_context* context = rank.context.get();
        rank.table = ggml_new_tensor_2d(context, shape.type, shape.columns, shape.rows);
        rank.rows = ggml_new_tensor_1d(context, GGML_TYPE_I32, shape.rows);
        rank.residual = ggml_new_tensor_2d(context, shape.type, shape.columns,
                                           shape.residual_is_row ? 1 : shape.rows);
        rank.partial = ggml_get_rows(context, rank.table, rank.rows);
        if (shape.type != GGML_TYPE_F32) {
            rank.partial = ggml_dup(context, ggml_cast(context, rank.partial, shape.type));
        }
        rank.result = ggml_add(context, rank.partial, rank.residual);
        rank.graph = ggml_new_graph_custom(context, 16, false);
        ggml_build_forward_expand(rank.graph, rank.result);
        reduced_nodes_ = rank.graph->n_nodes - 1;
        if (shape.head_rows > 0) {
            rank.head = ggml_new_tensor_2d(context, GGML_TYPE_Q8_0, shape.columns, shape.head_rows);
            rank.logits = ggml_mul_mat(context, rank.head, rank.result);
            ggml_set_output(rank.logits);
            ggml_build_forward_expand(rank.graph, rank.logits);
        }
        rank.buffer.reset(ggml_backend_alloc_ctx_tensors(context, rank.backend.get()));
        ggml_backend_buffer_clear(rank.buffer.get(), 0xFF);
        const auto set = [](ggml_tensor* tensor, const Fill& fill, Random random) {
            ggml_backend_tensor_set(tensor, make_bytes(*tensor, fill, random).data(), 0,
                                    ggml_nbytes(tensor));
        };
        set(rank.table, uniform(), Random(seed * 100 + ranks.size()));
        set(rank.residual, uniform(), Random(seed));
        if (shape.head_rows > 0) {
            set(rank.head, uniform(), Random(seed));
        }
        set(rank.rows, [](int64_t i, Random&) { return static_cast<float>(i); }, Random(0));
        if (std::ssize(ranks) - 1 == shape.empty_rank) {
            rank.partial->flags &= ~GGML_TENSOR_FLAG_COMPUTE;
        }
    }
    comm_ = ggml::comm_init(backends.data(), backends.size());
    if (comm_ == nullptr) {
        throw std::runtime_error("the devices have no communicator");
    }
}

SplitSum::~SplitSum() { ggml::comm_free(comm_); }

bool SplitSum::compute(int first, int end) {
    for (const Rank& rank : ranks) {
        ggml_cgraph part = *rank.graph;
        part.nodes += first;
        part.n_nodes = end - first;
        if (ggml_backend_graph_compute_async(rank.backend.get(), &part) != GGML_STATUS_SUCCESS) {
            return false;
        }
    }
    return true;
}

bool SplitSum::reduce() {
    std::vector<ggml_tensor*> partials;
    partials.reserve(ranks.size());
    for (const Rank& rank : ranks) {
        partials.push_back(rank.partial);
    }
    return compute(0, reduced_nodes_) && ggml::comm_all_reduce(comm_, partials.data());
}

bool SplitSum::add() { return compute(reduced_nodes_, ranks[0].graph->n_nodes); }

void SplitSum::synchronize() const {
    for (const Rank& rank : ranks) {
        ggml_backend_synchronize(rank.backend.get());
    }
}

std::pair<Values, Values> SplitSum::expected(bool with_residual) const {
    std::vector<Values> terms;
    for (int rank = 0; rank < std::ssize(ranks); ++rank) {
        if (rank != shape_.empty_rank) {
            terms.push_back(values_of(*ranks[rank].table));
        }
    }
    if (with_residual) {
        terms.push_back(values_of(*ranks[0].residual));
    }
    Values sums(terms[0].size());
    Values magnitudes(sums.size());
    for (size_t i = 0; i < sums.size(); ++i) {
        double sum = 0;
        for (const Values& term : terms) {
            sum += term[i % term.size()];
            magnitudes[i] += std::abs(term[i % term.size()]);
        }
        sums[i] = static_cast<float>(sum);
    }
    return {sums, magnitudes};
}

const Plan& SplitSum::plan(size_t rank) const {
    return *ggml::stream_of(ranks[rank].backend.get())->last_plan();
}

} // namespace hexloom::test
