#pragma once

#include "host/ggml/version.h"
#include "host/runtime/stream.h"

namespace hexloom::ggml {

/// A ggml backend is a Stream.
ggml_backend_t make_backend(SharedDevice& device, ggml_backend_dev_t handle);

/// Null if the backend is not one of ours.
Stream* stream_of(ggml_backend_t backend);

} // namespace hexloom::ggml
