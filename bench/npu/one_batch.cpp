// Runs one batch of a model on HTP0, and checks its logits. workloads.py gives the arguments:
//
//   run MODEL TOKENS FILLER DEPTH   after DEPTH other tokens
//   blocks TYPE                     prints blocks of random weights, from which models are made
//
// The cache of the earlier tokens comes from FILLER, a thin model with a cache of the same shape,
// since running them on the executor would take minutes.

#include <random>
#include <string_view>
#include <vector>

#include <llama-cpp.h>

#include "counted_run.h"

namespace {

class Session {
public:
    Session(const char* path, const char* device_name, uint32_t cells, uint32_t batch) {
        ggml_backend_dev_t devices[] = {ggml_backend_dev_by_name(device_name), nullptr};
        require(devices[0] != nullptr, "a device is missing");
        llama_model_params loading = llama_model_default_params();
        loading.devices = devices;
        model_.reset(llama_model_load_from_file(path, loading));
        require(model_ != nullptr, "the model does not load");
        llama_context_params running = llama_context_default_params();
        running.n_ctx = cells;
        running.n_batch = cells;
        running.n_ubatch = batch;
        running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
        context_.reset(llama_init_from_model(model_.get(), running));
        require(context_ != nullptr, "there is no memory for the context");
    }

    /// Gives the last token's logits.
    std::vector<float> decode(int32_t count) {
        const int32_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model_.get()));
        std::minstd_rand random(count);
        std::vector<llama_token> tokens(count);
        for (llama_token& token : tokens) {
            token = static_cast<llama_token>(random() % vocabulary);
        }
        require(llama_decode(context_.get(), llama_batch_get_one(tokens.data(), count)) == 0,
                "the batch failed");
        const float* logits = llama_get_logits_ith(context_.get(), -1);
        return {logits, logits + vocabulary};
    }

    std::vector<uint8_t> cache() {
        std::vector<uint8_t> bytes(llama_state_seq_get_size(context_.get(), 0));
        llama_state_seq_get_data(context_.get(), bytes.data(), bytes.size(), 0);
        return bytes;
    }

    void set_cache(const std::vector<uint8_t>& bytes) {
        require(bytes.empty() ||
                    llama_state_seq_set_data(context_.get(), bytes.data(), bytes.size(), 0) != 0,
                "the filler's cache does not suit the model");
    }

private:
    llama_model_ptr model_;
    llama_context_ptr context_;
};

void print_blocks(ggml_type type) {
    constexpr int64_t count = 1 << 18;
    std::minstd_rand random(1); // NOLINT(cert-msc51-cpp): counts must repeat
    std::normal_distribution<float> weight(0, 0.02F);
    std::vector<float> weights(count);
    for (float& each : weights) {
        each = weight(random);
    }
    const std::vector<float> importance(count, 1);
    std::vector<uint8_t> bytes(ggml_row_size(type, count));
    ggml_quantize_chunk(type, weights.data(), bytes.data(), 0, 1, count, importance.data());
    std::fwrite(bytes.data(), 1, bytes.size(), stdout);
}

void run(const char* model, int32_t tokens, const char* filler, int32_t depth) {
    ggml_backend_load_all_from_path(HEXLOOM_GGML_BACKEND_DIR);
    std::vector<uint8_t> cache;
    if (depth > 0) {
        Session earlier(filler, "LOOM0", depth, 512);
        earlier.decode(depth);
        cache = earlier.cache();
    }
    const auto logits_on = [&](const char* device) {
        Session session(model, device, depth + tokens, tokens);
        session.set_cache(cache);
        return session.decode(tokens);
    };
    constexpr double within_a_tenth = 0.01;
    start_counting();
    const std::vector<float> npu = logits_on("HTP0");
    require_agreement(npu, logits_on("LOOM0"), within_a_tenth);
}

} // namespace

int main(int count, char** arguments) {
    if (count == 3 && std::string_view(arguments[1]) == "blocks") {
        print_blocks(type_named(arguments[2]));
        return 0;
    }
    require(count == 6 && counts_file() != nullptr, "this program is for scripts/bench --npu");
    run(arguments[2], std::atoi(arguments[3]), arguments[4], std::atoi(arguments[5]));
}
