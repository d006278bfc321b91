#pragma once

#include "targets/hexagon/emulator/linux.h"

namespace hexloom::npu {

inline const char* fault = "";

inline bool same(const char* a, const char* b) {
    for (; *a != 0 && *a == *b; ++a, ++b) {
    }
    return *a == *b;
}

/// The address that a library's import gets, or 0.
uint32_t find_service(const char* name);

} // namespace hexloom::npu
