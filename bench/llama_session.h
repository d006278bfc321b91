#pragma once

// A model and its context on one device, for programs that run batches of their own.

#include <span>
#include <vector>

#include <llama-cpp.h>

#include "one_op.h"

class Session {
public:
    /// On "CPU", attention is in F32, so that a model in F32 gives a reference.
    Session(const char* path, const char* device_name, uint32_t cells, uint32_t batch,
            ggml_type cache = GGML_TYPE_F16) {
        const bool reference = strcasecmp(device_name, "CPU") == 0;
        ggml_backend_dev_t devices[] = {ggml_backend_dev_by_name(device_name), nullptr};
        require(devices[0] != nullptr, "a device is missing");
        llama_model_params loading = llama_model_default_params();
        loading.devices = devices + (reference ? 1 : 0);
        model_.reset(llama_model_load_from_file(path, loading));
        require(model_ != nullptr, "the model does not load");
        llama_context_params running = llama_context_default_params();
        running.n_ctx = cells;
        running.n_batch = cells;
        running.n_ubatch = batch;
        running.n_threads = running.n_threads_batch = 1;
        running.flash_attn_type =
            reference ? LLAMA_FLASH_ATTN_TYPE_DISABLED : LLAMA_FLASH_ATTN_TYPE_ENABLED;
        running.type_k = running.type_v = reference ? GGML_TYPE_F32 : cache;
        context_.reset(llama_init_from_model(model_.get(), running));
        require(context_ != nullptr, "there is no memory for the context");
    }

    [[nodiscard]] const llama_vocab* vocabulary() const {
        return llama_model_get_vocab(model_.get());
    }

    /// Gives the logits of the last token, or of all.
    std::vector<float> decode(std::span<llama_token> tokens, bool all = false) {
        llama_batch batch = llama_batch_get_one(tokens.data(), static_cast<int32_t>(tokens.size()));
        std::vector<int8_t> wanted(tokens.size(), 1);
        batch.logits = all ? wanted.data() : nullptr;
        require(llama_decode(context_.get(), batch) == 0, "the batch failed");
        const float* logits = llama_get_logits(context_.get());
        return {logits, logits + (all ? tokens.size() : 1) * llama_vocab_n_tokens(vocabulary())};
    }

    /// Keeps only the first tokens in the cache.
    void rewind(llama_pos kept) {
        llama_memory_seq_rm(llama_get_memory(context_.get()), 0, kept, -1);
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
