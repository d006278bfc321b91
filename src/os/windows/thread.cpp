#include "os/thread.h"

#include <process.h>

#include <atomic>
#include <cerrno>
#include <new>

#include "os/windows/topology.h"

namespace hexloom::os {
namespace {

/// As on Linux. The default is the host program's, which is often 1 MiB.
constexpr unsigned thread_stack_bytes = 8 << 20;

std::atomic<uint32_t> threads_started;
/// 0 for a thread of the host program.
thread_local uint32_t thread_number = 0;

struct ThreadStart {
    void* (*body)(void*);
    void* argument;
    CoreSet cores;
};

unsigned run_thread(void* argument) {
    const std::unique_ptr<ThreadStart> start(static_cast<ThreadStart*>(argument));
    thread_number = ++threads_started;
    set_thread_affinity(start->cores); // a new thread has the process's
    start->body(start->argument);
    return 0;
}

GROUP_AFFINITY own_affinity() {
    GROUP_AFFINITY affinity{.Mask = 1};
    GetThreadGroupAffinity(GetCurrentThread(), &affinity);
    return affinity;
}

bool is_whole_group(const GROUP_AFFINITY& affinity) {
    const win32::Topology& topology = win32::Topology::of_this_machine();
    return affinity.Mask == topology.part_in(topology.all(), affinity.Group).Mask;
}

} // namespace

int Thread::start(void* (*body)(void*), void* argument) noexcept {
    if (is_running()) {
        return 0;
    }
    try {
        auto* const start = new ThreadStart{body, argument, thread_affinity()};
        handle_ = _beginthreadex(nullptr, thread_stack_bytes, run_thread, start,
                                 STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr);
        if (handle_ == 0) {
            delete start;
            return EAGAIN;
        }
    } catch (const std::bad_alloc&) {
        return ENOMEM;
    }
    started_.emplace();
    return 0;
}

void Thread::join() {
    if (is_running()) {
        const Handle thread(reinterpret_cast<HANDLE>(handle_));
        WaitForSingleObject(thread.get(), INFINITE);
    }
    started_.reset();
}

// Each thread is in some group, so one that has all of its group counts as free to use any.
CoreSet thread_affinity() {
    const win32::Topology& topology = win32::Topology::of_this_machine();
    const GROUP_AFFINITY affinity = own_affinity();
    return is_whole_group(affinity) ? topology.all() : topology.cores_in(affinity);
}

// Of cores in several groups, a thread gets those in one. Ours are spread over the groups, and the
// program's stay in their own if they can.
bool set_thread_affinity(const CoreSet& cores) {
    const win32::Topology& topology = win32::Topology::of_this_machine();
    GROUP_AFFINITY affinity = topology.part_in(cores, own_affinity().Group);
    if (thread_number != 0 || affinity.Mask == 0) {
        affinity = topology.part_in(cores, topology.group_for(cores, thread_number));
    }
    return affinity.Mask != 0 && SetThreadGroupAffinity(GetCurrentThread(), &affinity, nullptr);
}

CoreSet process_affinity() {
    const win32::Topology& topology = win32::Topology::of_this_machine();
    GROUP_AFFINITY affinity = own_affinity();
    DWORD_PTR system = 0;
    // The mask is 0 once the process has threads in several groups.
    const bool is_confined = GetProcessAffinityMask(GetCurrentProcess(), &affinity.Mask, &system) &&
                             affinity.Mask != 0 && !is_whole_group(affinity);
    return is_confined ? topology.cores_in(affinity) : topology.all();
}

bool run_on_openmp_team(uint32_t /*workers*/, const std::function<void(uint32_t)>& /*job*/) {
    return false; // ggml uses Microsoft's or LLVM's runtime here, not GNU's
}

} // namespace hexloom::os
