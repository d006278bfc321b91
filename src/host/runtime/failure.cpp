#include "host/runtime/failure.h"

#include <utility>

namespace hexloom {

Error copy_of(const Error& error) {
    Error copy = out_of_memory();
    attempt([&] { copy = error; });
    return copy;
}

std::string reason_of(const Result<Status>& status) {
    if (!status) {
        return status.error().message;
    }
    if (*status == Status::BadIndex) {
        return "a row or expert index in the graph's data is out of range";
    }
    if (*status == Status::NoAnswer) {
        return "another device or core failed, or did not reach a fence within HEXLOOM_TIMEOUT";
    }
    return "the device refused a batch: it was damaged, or a view reaches outside its buffer";
}

bool Failure::record(const Result<Status>& status) {
    const auto severity = [](const Result<Status>& of) {
        if (of && *of == Status::Ok) {
            return 0;
        }
        return of && *of == Status::NoAnswer ? 1 : 2;
    };
    const std::scoped_lock lock(mutex_);
    const bool more_severe = severity(status) > severity(kept_);
    if (more_severe) {
        kept_ = status ? Result<Status>(*status) : copy_of(status.error());
    }
    return more_severe;
}

bool Failure::any() {
    const std::scoped_lock lock(mutex_);
    return !succeeded(kept_);
}

Result<Status> Failure::kept() {
    const std::scoped_lock lock(mutex_);
    return kept_;
}

Result<Status> Failure::take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(kept_, Status::Ok);
}

} // namespace hexloom
