// Prints the logits of a prompt, and of tokens that follow it one at a time, as floats. The prompt
// is the start of the input. The later tokens are the likeliest, unless they are given.
//
//   hexloom-generate MODEL DEVICE PROMPT_TOKENS LATER_TOKENS [TOKEN]...

#include <algorithm>
#include <iostream>
#include <sstream>

#include "../../bench/llama_session.h"

int main(int count, char** arguments) {
    require(count >= 5, "this program is for scripts/check-npu");
    const int prompt = std::stoi(arguments[3]);
    const int later = std::stoi(arguments[4]);
    ggml_backend_load_all_from_path(HEXLOOM_GGML_BACKEND_DIR);
    Session session(arguments[1], arguments[2], prompt + later, prompt);

    std::ostringstream input;
    input << std::cin.rdbuf();
    const std::string text = input.str();
    const auto bytes = static_cast<int32_t>(text.size());
    std::vector<llama_token> tokens(bytes + 1);
    require(llama_tokenize(session.vocabulary(), text.c_str(), bytes, tokens.data(), bytes + 1,
                           true, false) >= prompt,
            "the text is too short");
    tokens.resize(prompt);
    for (int i = 0; i <= later; ++i) {
        const std::vector<float> logits = session.decode(tokens, true);
        std::fwrite(logits.data(), sizeof(float), logits.size(), stdout);
        const auto last = logits.end() - llama_vocab_n_tokens(session.vocabulary());
        tokens = {5 + i < count
                      ? std::stoi(arguments[5 + i])
                      : static_cast<llama_token>(std::max_element(last, logits.end()) - last)};
    }
}
