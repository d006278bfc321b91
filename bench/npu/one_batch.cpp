// Runs one batch of a model on HTP0, and checks its logits. workloads.py gives the arguments:
//
//   run MODEL TOKENS FILLER DEPTH TYPE   after DEPTH other tokens, in a cache of that type
//   blocks TYPE                          prints blocks of random weights, from which models are
//   made
//
// The cache of the earlier tokens comes from FILLER, a thin model with a cache of the same shape,
// since running them on the executor would take minutes.

#include <random>
#include <string_view>
#include <vector>

#include "../llama_session.h"
#include "counted_run.h"

namespace {

std::vector<float> decode_random(Session& session, int32_t count) {
    std::minstd_rand random(count);
    std::vector<llama_token> tokens(count);
    for (llama_token& token : tokens) {
        token = static_cast<llama_token>(random() % llama_vocab_n_tokens(session.vocabulary()));
    }
    return session.decode(tokens);
}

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

void run(const char* model, int32_t tokens, const char* filler, int32_t depth, ggml_type type) {
    ggml_backend_load_all_from_path(HEXLOOM_GGML_BACKEND_DIR);
    std::vector<uint8_t> cache;
    if (depth > 0) {
        Session earlier(filler, "LOOM0", depth, 512, type);
        decode_random(earlier, depth);
        cache = earlier.cache();
    }
    const auto logits_on = [&](const char* device) {
        Session session(model, device, depth + tokens, tokens, type);
        session.set_cache(cache);
        return decode_random(session, tokens);
    };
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
    require(count == 7 && counts_file() != nullptr, "this program is for scripts/bench --npu");
    run(arguments[2], std::atoi(arguments[3]), arguments[4], std::atoi(arguments[5]),
        type_named(arguments[6]));
}
