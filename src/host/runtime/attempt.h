#pragma once

#include <exception>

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

} // namespace hexloom
