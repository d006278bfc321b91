#include "os/limits.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <vector>

namespace hexloom::os {
namespace {

/// The number after a name, in a file with a name and a number on each line. 0 if there is none.
uint64_t named_number(const std::string& file, std::string_view wanted) {
    std::ifstream in(file);
    std::string name;
    for (uint64_t number = 0; in >> name >> number;
         in.ignore(std::numeric_limits<std::streamsize>::max(), '\n')) {
        if (name == wanted) {
            return number;
        }
    }
    return 0;
}

/// Nothing if the file is missing, or says "max" or -1.
std::optional<uint64_t> number_in(const std::string& file, int position = 0) {
    std::ifstream in(file);
    int64_t number = 0;
    for (int i = 0; i <= position; ++i) {
        in >> number;
    }
    return in && number >= 0 ? std::optional<uint64_t>(number) : std::nullopt;
}

/// The folders of this process's groups and their parents, each with a final slash. In a container
/// some may not exist, since its own group is mounted at the top.
std::vector<std::string> control_groups(const std::string& root, const std::string& controller) {
    std::vector<std::string> folders;
    std::ifstream in(root + "/proc/self/cgroup");
    // A line is "number:controllers:path". Version 2 names no controllers.
    for (std::string number, names, path;
         std::getline(in, number, ':') && std::getline(in, names, ':') && std::getline(in, path);) {
        if (names.empty() ||
            ("," + names + ",").find("," + controller + ",") != std::string::npos) {
            const std::string top =
                root + "/sys/fs/cgroup" + (names.empty() ? "" : "/" + controller);
            path += path.ends_with('/') ? "" : "/";
            for (size_t end = path.find('/'); end != std::string::npos;
                 end = path.find('/', end + 1)) {
                folders.push_back(top + path.substr(0, end + 1));
            }
        }
    }
    return folders;
}

} // namespace

MemoryReport system_memory(const std::string& root) {
    MemoryReport report{.free = named_number(root + "/proc/meminfo", "MemAvailable:") * 1024,
                        .total = named_number(root + "/proc/meminfo", "MemTotal:") * 1024};
    const struct {
        const char *limit, *usage, *active_files, *inactive_files;
    } kinds[] = {{"memory.max", "memory.current", "active_file", "inactive_file"},
                 {"memory.high", "memory.current", "active_file", "inactive_file"},
                 {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file",
                  "total_inactive_file"}};
    for (const std::string& group : control_groups(root, "memory")) {
        for (const auto& kind : kinds) {
            const std::optional<uint64_t> limit = number_in(group + kind.limit);
            if (!limit || *limit >= uint64_t{1} << 62) { // version 1's word for none
                continue;
            }
            const uint64_t usage = number_in(group + kind.usage).value_or(0);
            const uint64_t files = named_number(group + "memory.stat", kind.active_files) +
                                   named_number(group + "memory.stat", kind.inactive_files);
            const uint64_t held = std::min(usage - std::min(files, usage), *limit);
            report = {std::min(report.free, *limit - held), std::min(report.total, *limit)};
        }
    }
    return report;
}

uint32_t cpu_quota(const std::string& root) {
    uint64_t cores = UINT32_MAX;
    const auto limit_to = [&](std::optional<uint64_t> time, std::optional<uint64_t> period) {
        if (time && period && *period > 0) {
            cores = std::clamp<uint64_t>((*time + *period - 1) / *period, 1, cores);
        }
    };
    for (const std::string& group : control_groups(root, "cpu")) {
        limit_to(number_in(group + "cpu.max"), number_in(group + "cpu.max", 1));
        limit_to(number_in(group + "cpu.cfs_quota_us"), number_in(group + "cpu.cfs_period_us"));
    }
    return static_cast<uint32_t>(cores);
}

} // namespace hexloom::os
