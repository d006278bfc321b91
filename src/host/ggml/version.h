#pragma once

// ggml's headers, and all that differs between the versions that Hexloom builds against.

#include "ggml-backend-impl.h"
#include "ggml-backend.h"
#include "ggml-impl.h"
#include "ggml.h"

#include "host/support/result.h"

namespace hexloom::ggml {

/// Versions renumber ops and grow interfaces without saying so. A plug-in that was built for
/// another would compute the wrong thing.
Result<> check_version(const char* running_version, const char* (*op_name)(ggml_op));

} // namespace hexloom::ggml
