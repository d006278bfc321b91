#include "os/failure.h"

#include <cerrno>
#include <cstring>

namespace hexloom::os {

Error failure_of(int code) {
    return {code == EAGAIN ? "the system cannot start another thread" : std::strerror(code)};
}

uint64_t max_file_bytes() { return UINT64_MAX; }

std::string tight_limits() { return {}; }

} // namespace hexloom::os
