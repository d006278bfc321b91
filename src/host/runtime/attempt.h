#pragma once

#include <new>

namespace hexloom {

/// Runs a step that the caller can do without. Returns false if it ran out of memory.
template <class Step> bool attempt(const Step& step) {
    try {
        step();
        return true;
    } catch (const std::bad_alloc&) {
        return false;
    }
}

} // namespace hexloom
