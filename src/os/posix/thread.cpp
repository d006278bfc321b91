#include "os/thread.h"

#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <bit>
#include <cstdlib>
#include <thread>
#include <vector>

namespace hexloom::os {
namespace {

/// Null if the runtime is not loaded. Once found, it stays loaded.
template <class Function> Function* openmp_function(const char* name) {
    void* runtime = dlopen("libgomp.so.1", RTLD_NOW | RTLD_NOLOAD);
    return runtime != nullptr ? reinterpret_cast<Function*>(dlsym(runtime, name)) : nullptr;
}

struct ParallelRegion {
    const std::function<void(uint32_t)>& job;
    std::thread::id caller;
    /// Its accesses also order the region's start and end for ThreadSanitizer, which cannot see
    /// into the runtime.
    std::atomic<uint32_t> next_worker;
    std::atomic<uint32_t> finished;
};

/// The cores that OpenMP binds its threads to. Empty if it does not bind them.
CoreSet openmp_places() {
    auto* const binding = openmp_function<int()>("omp_get_proc_bind");
    auto* const places = openmp_function<int()>("omp_get_num_places");
    auto* const count_in = openmp_function<int(int)>("omp_get_place_num_procs");
    auto* const cores_in = openmp_function<void(int, int*)>("omp_get_place_proc_ids");
    CoreSet cores;
    if (cores_in == nullptr || binding() == 0) { // the last is the newest
        return cores;
    }
    for (int place = 0; place < places(); ++place) {
        std::vector<int> numbers(count_in(place));
        cores_in(place, numbers.data());
        for (const size_t core : numbers) {
            cores |= CoreSet(1) << core;
        }
    }
    return cores;
}

} // namespace

int Thread::start(void* (*body)(void*), void* argument) noexcept {
    if (is_running()) {
        return 0;
    }
    pthread_t thread{};
    const int failure = pthread_create(&thread, nullptr, body, argument);
    if (failure == 0) {
        handle_ = std::bit_cast<uintptr_t>(thread);
        started_.emplace();
    }
    return failure;
}

void Thread::join() {
    if (is_running()) {
        pthread_join(std::bit_cast<pthread_t>(handle_), nullptr);
    }
    started_.reset();
}

// Both types are arrays of machine words, with core n in bit n.

CoreSet thread_affinity() {
    cpu_set_t set{};
    return sched_getaffinity(0, sizeof set, &set) == 0 ? std::bit_cast<CoreSet>(set) : CoreSet(1);
}

bool set_thread_affinity(const CoreSet& cores) {
    const auto set = std::bit_cast<cpu_set_t>(cores);
    return sched_setaffinity(0, sizeof set, &set) == 0;
}

CoreSet process_affinity() {
    if (const CoreSet places = openmp_places(); places.any()) {
        return places;
    }
    CoreSet cores = thread_affinity();
    DIR* threads = opendir("/proc/self/task");
    if (threads == nullptr) {
        return cores;
    }
    while (const dirent* thread = readdir(threads)) { // "." gives 0, which is the calling thread
        const auto id = static_cast<pid_t>(std::strtol(thread->d_name, nullptr, 10));
        cpu_set_t set{};
        if (sched_getaffinity(id, sizeof set, &set) == 0) {
            cores |= std::bit_cast<CoreSet>(set);
        }
    }
    closedir(threads);
    return cores;
}

bool run_on_openmp_team(uint32_t workers, const std::function<void(uint32_t)>& job) {
    // What GCC compiles `#pragma omp parallel` to: the body, its argument, the threads, and flags.
    static auto* const parallel =
        openmp_function<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel");
    if (parallel == nullptr) {
        return false;
    }
    ParallelRegion region{job, std::this_thread::get_id()};
    region.next_worker = 1;
    const auto body = [](void* argument) {
        ParallelRegion& own = *static_cast<ParallelRegion*>(argument);
        static_cast<void>(own.next_worker.load());
        const uint32_t worker = std::this_thread::get_id() == own.caller ? 0 : own.next_worker++;
        own.job(worker);
        ++own.finished;
    };
    parallel(body, &region, workers, 0);
    return region.finished > 0;
}

} // namespace hexloom::os
