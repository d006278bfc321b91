#pragma once

// A ggml's structs can be measured, but a patch may change what an op means and no struct, and the
// version that a ggml states says nothing of patches. So when an op is first met, its probes are
// run. Those that agree are noted in the user's cache under the identity of the libraries' files,
// and on that ggml they are never run again.

#include "adapter/version.h"
#include "host/options/options.h"

namespace hexloom::ggml {

/// Until this is called, every op is taken to mean what it did.
void start_checking_meanings(const Options& options);

/// An error if the program's CPU backend computes such a node otherwise than Hexloom would. The
/// first one for a probe is a warning too. The node's types must be ones that Hexloom knows.
Result<> check_meaning(const ggml_tensor& node);

} // namespace hexloom::ggml
