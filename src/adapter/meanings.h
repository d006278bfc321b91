#pragma once

// A ggml's structs can be measured, but a patch may change what an op means and no struct, and the
// version that a ggml states says nothing of patches. So when an op is first met, its probes are
// run. Those that agree are noted in the user's cache under the identity of the libraries' files,
// and on that ggml they are never run again.

#include "adapter/probes.h"
#include "adapter/registry.h"

namespace hexloom::ggml {

/// Until this is called, every op is taken to mean what it did.
void start_checking_meanings(const Options& options);

/// An error if the program's CPU backend computes such a node otherwise than Hexloom would. The
/// first one for a probe is a warning too. The node's types must be ones that Hexloom knows.
Result<> check_meaning(const ggml_tensor& node);

/// Computes probes on a CPU backend and on a host device of its own. What an op means is the same
/// on every target, so it serves an NPU too.
class Prober {
public:
    /// Sets the CPU backend to one thread. Of the options, only ISA counts.
    Prober(ggml_backend_t cpu, const Options& options);

    enum class Finding : uint8_t {
        Same,
        Different,
        Refused, ///< by one of the two, so that there is no choice between them
    };

    struct Outcome {
        Finding finding;
        std::string detail;
    };

    /// The probe takes its op's number, its mode and its type from `like`. Throws if Hexloom fails,
    /// which it does only for lack of memory.
    Outcome compare(const Probe& probe, const ggml_tensor& like);

private:
    ggml_backend_t cpu_;
    Registry registry_;
    ggml_backend_buffer_ptr buffer_;
    ggml_backend_ptr ours_;
};

} // namespace hexloom::ggml
