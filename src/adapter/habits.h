#pragma once

// What llama.cpp does without telling a backend. The engine assumes none of it, and is told from
// here.

#include "host/runtime/stream.h"

namespace hexloom::ggml {

/// ggml tells a backend nothing of the model. These are the GGUF files that the program has mapped,
/// or else what it was given with -m. Folders are left out, since traces get passed on.
std::vector<std::string> model_names();

/// A tensor split gives every device the whole output head of a model whose head is tied to its
/// embedding. Any graph that ends in a matmul of large weights into an output may have such a head.
bool may_end_in_tied_head(const BoundGraph& bound);

/// A tensor split passes no thread count on, and the host's cores are the same for all its streams.
void divide_threads(std::span<Stream* const> streams);

} // namespace hexloom::ggml
