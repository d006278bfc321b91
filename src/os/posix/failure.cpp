#include "os/failure.h"

#include <sys/resource.h>

#include <cerrno>
#include <cstring>

namespace hexloom::os {
namespace {

uint64_t soft_limit(int resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ? UINT64_MAX
                                                                               : limit.rlim_cur;
}

} // namespace

Error failure_of(int code) {
    if (code == EMFILE) {
        return error("the limit of {} open files is reached; raise it with ulimit -n",
                     soft_limit(RLIMIT_NOFILE));
    }
    if (code == EFBIG && max_file_bytes() != UINT64_MAX) {
        return error("the limit on a file's size is {} KiB; raise it with ulimit -f",
                     max_file_bytes() >> 10);
    }
    if (code == EAGAIN) {
        return {"the limit on processes and threads is reached; raise it with ulimit -u, or in the "
                "cgroup's pids.max"};
    }
    if (code == ENOMEM && soft_limit(RLIMIT_AS) != UINT64_MAX) {
        return error("the limit on address space is {} MiB; raise it with ulimit -v",
                     soft_limit(RLIMIT_AS) >> 20);
    }
    return {std::strerror(code)};
}

uint64_t max_file_bytes() { return soft_limit(RLIMIT_FSIZE); }

std::string tight_limits() {
    const struct {
        int resource;
        char flag;
        uint64_t ample;
        uint64_t unit;
    } limits[] = {{RLIMIT_NPROC, 'u', 256, 1},
                  {RLIMIT_NOFILE, 'n', 256, 1},
                  {RLIMIT_AS, 'v', uint64_t{16} << 30, 1024}};
    std::string list;
    for (const auto& [resource, flag, ample, unit] : limits) {
        if (const uint64_t limit = soft_limit(resource); limit < ample) {
            list += text("{}ulimit -{} {}", list.empty() ? "" : ", ", flag, limit / unit);
        }
    }
    return list;
}

} // namespace hexloom::os
