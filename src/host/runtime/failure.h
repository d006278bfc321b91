#pragma once

#include <mutex>

#include "host/runtime/device.h"

namespace hexloom {

/// Runs a step that the caller can do without. Returns false if it ran out of memory, which
/// includes a thread that could not start.
template <class Step> bool attempt(const Step& step) {
    try {
        step();
        return true;
    } catch (const std::exception&) {
        return false;
    }
}

/// Its text is short enough to need no memory of its own.
inline Error out_of_memory() { return {"out of memory"}; }

/// For where nothing may throw: `out_of_memory` stands in for a text that cannot be copied.
Error copy_of(const Error& error);

/// A failure, as a sentence.
std::string reason_of(const Result<Status>& status);

/// The failure of queued work, kept for a later call to report.
class Failure {
public:
    /// A cause replaces the NoAnswer that it led to. Returns whether `status` was kept. It
    /// never throws.
    bool record(const Result<Status>& status);
    [[nodiscard]] bool any();
    [[nodiscard]] Result<Status> kept();
    Result<Status> take();

private:
    std::mutex mutex_;
    Result<Status> kept_ = Status::Ok;
};

} // namespace hexloom
