#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "diagnostics/text.h"
#include "os/pages.h"
#include "os/topology.h"

namespace hexloom::os {
namespace {

/// From a file such as "0-3,8". Empty if it is missing.
CoreSet listed_in(const std::string& file) {
    std::ifstream in(file);
    CoreSet listed;
    for (size_t first = 0; in >> first; in.ignore()) {
        size_t last = first;
        if (in.peek() == '-') {
            in.ignore() >> last;
        }
        for (; first <= last && first < listed.size(); ++first) {
            listed.set(first);
        }
    }
    return listed;
}

} // namespace

std::vector<PhysicalCore> physical_cores(const std::string& root) {
    const std::string system = root + "/sys/devices/system";
    const CoreSet nodes = listed_in(system + "/node/online");
    CoreSet left = listed_in(system + "/cpu/online");
    std::vector<PhysicalCore> cores;
    const auto add = [&](const CoreSet& threads, uint32_t node) {
        for (size_t thread = 0; thread < threads.size(); ++thread) {
            if (threads[thread] && left[thread]) {
                CoreSet siblings =
                    listed_in(text("{}/cpu/cpu{}/topology/thread_siblings_list", system, thread));
                cores.push_back({siblings.set(thread) & left, node});
                left &= ~siblings;
            }
        }
    };
    for (uint32_t node = 0; node < nodes.size(); ++node) {
        if (nodes[node]) {
            add(listed_in(text("{}/node/node{}/cpulist", system, node)), node);
        }
    }
    if (cores.empty()) { // a kernel without NUMA
        add(CoreSet().set(), 0);
    }
    return cores;
}

bool move_to_node([[maybe_unused]] std::span<const uint8_t> bytes, [[maybe_unused]] uint32_t node) {
#ifdef __ANDROID__
    return false; // it kills an app that asks
#else
    int policy = MPOL_DEFAULT;
    if (syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL) != 0 ||
        policy != MPOL_DEFAULT) {
        return false;
    }
    // Unlike mbind, this does not split the mapping, of which a process may have only so many.
    const auto start = reinterpret_cast<uintptr_t>(bytes.data());
    const size_t step = page_bytes();
    std::vector<uintptr_t> pages;
    for (uintptr_t page = start / step * step; page < start + bytes.size(); page += step) {
        pages.push_back(page);
    }
    const std::vector<int> nodes(pages.size(), static_cast<int>(node));
    std::vector<int> outcomes(pages.size());
    return syscall(SYS_move_pages, 0, pages.size(), pages.data(), nodes.data(), outcomes.data(),
                   MPOL_MF_MOVE) >= 0;
#endif
}

} // namespace hexloom::os
