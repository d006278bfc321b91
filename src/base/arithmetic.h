#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/attributes.h"

namespace hexloom {

template <class T> HEXLOOM_INLINE constexpr T smaller(T a, T b) { return b < a ? b : a; }
template <class T> HEXLOOM_INLINE constexpr T larger(T a, T b) { return a < b ? b : a; }

template <class T, class U> HEXLOOM_INLINE constexpr T ceil_div(T value, U divisor) {
    return (value + static_cast<T>(divisor) - 1) / static_cast<T>(divisor);
}

template <class T, class U> HEXLOOM_INLINE constexpr T align_up(T value, U multiple) {
    return ceil_div(value, multiple) * static_cast<T>(multiple);
}

/// Reads a value from an address of any alignment.
template <class T> HEXLOOM_INLINE T read_as(const void* from) {
    T value;
    __builtin_memcpy(&value, from, sizeof value);
    return value;
}

template <class T> HEXLOOM_INLINE void write_as(void* to, const T& value) {
    __builtin_memcpy(to, &value, sizeof value);
}

} // namespace hexloom
