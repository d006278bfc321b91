#include "targets/hexagon/device/workers.h"

#include "targets/hexagon/device/copy_engine.h"
#include "targets/hexagon/device/setup.h"
#include "targets/hexagon/device/system.h"
#include "targets/hexagon/protocol/protocol.h"

namespace hexloom::npu {
namespace {

struct Thread {
    alignas(cache_line_bytes) uint8_t stack[worker_stack_bytes];
    CopyEngine engine;
    Worker worker;
    uint32_t id;
    uint32_t calls; ///< counts the times that it was woken; it sleeps on this
};

Thread threads[max_threads];
uint32_t thread_count;
uint8_t* scratches[max_workers + 1]; ///< of the plan's workers, who may outnumber the threads
Run* current;                        ///< null tells a woken thread to end
WorkFunction* current_work;
void (*when_done)();
uint32_t busy;
bool first_had_a_unit;

void serve(void* state) {
    Thread& thread = *static_cast<Thread*>(state);
    for (uint32_t seen = 0;; ++seen) {
        while (__atomic_load_n(&thread.calls, __ATOMIC_ACQUIRE) == seen) {
            qurt_futex_wait(&thread.calls, static_cast<int>(seen));
        }
        if (current == nullptr) {
            break;
        }
        const bool has_unit = qurt_hvx_lock(hvx_128_bytes) == 0;
        if (has_unit) {
            current_work(*current, thread.worker);
            qurt_hvx_unlock();
        }
        if (thread.worker.index == 0) {
            first_had_a_unit = has_unit;
        }
        if (__atomic_sub_fetch(&busy, 1, __ATOMIC_ACQ_REL) == 0) {
            when_done();
        }
    }
    qurt_thread_exit(0);
}

void wake(Thread& thread) {
    __atomic_add_fetch(&thread.calls, 1, __ATOMIC_RELEASE);
    qurt_futex_wake(&thread.calls, 1);
}

} // namespace

bool threads_available() {
    return present(qurt_thread_create, qurt_thread_join, qurt_thread_exit, qurt_thread_get_id,
                   qurt_thread_get_priority, qurt_futex_wait, qurt_futex_wake, qurt_hvx_get_units,
                   qurt_hvx_lock, qurt_hvx_unlock);
}

uint32_t start_workers(uint32_t count) {
    const int priority = qurt_thread_get_priority(qurt_thread_get_id());
    for (; thread_count < smaller(count, max_threads); ++thread_count) {
        Thread& thread = threads[thread_count];
        thread.worker = {.index = thread_count,
                         .engine = &thread.engine,
                         .has_store_factor = !setup.has_early_unit()};
        thread.calls = 0;
        ThreadAttributes attributes{.name = "hexloom",
                                    .affinity = 0xFF,
                                    .priority = static_cast<uint16_t>(priority),
                                    .bus_priority = 0xFF,
                                    .timetest = 0xFFFE,
                                    .stack_bytes = worker_stack_bytes,
                                    .stack = thread.stack};
        if (qurt_thread_create(&thread.id, &attributes, serve, &thread) != 0) {
            break;
        }
    }
    return thread_count;
}

void stop_workers() {
    current = nullptr;
    for (; thread_count > 0; --thread_count) {
        Thread& thread = threads[thread_count - 1];
        int status = 0;
        wake(thread);
        qurt_thread_join(thread.id, &status);
    }
}

void wake_workers(WorkFunction* work, Run& run, uint32_t workers, Scratchpad scratchpad,
                  void (*done)()) {
    const uint32_t count = smaller(thread_count, workers);
    current_work = work;
    current = &run;
    when_done = done;
    busy = count;
    for (uint32_t i = 0; i <= workers; ++i) {
        scratches[i] = i < workers ? scratchpad.start + i * scratchpad.worker_bytes : nullptr;
    }
    for (uint32_t i = 0; i < count; ++i) {
        Thread& thread = threads[i];
        thread.worker.scratch = scratches[i];
        thread.worker.scratches = scratches;
        thread.worker.scratch_bytes = scratchpad.worker_bytes;
        thread.engine.configure(scratchpad.start, scratchpad.bytes);
        wake(thread);
    }
}

bool workers_ran() { return first_had_a_unit; }

void relax(uint32_t spins) {
    // Whoever we wait for may need this thread's place. But a thread's DMA pauses while it sleeps,
    // so it first spins for milliseconds, in which its queue runs empty.
    constexpr uint32_t most_spins = 20'000;
    if (spins > most_spins && present(qurt_timer_sleep)) {
        qurt_timer_sleep(100);
    } else {
        __asm__ volatile("pause(#255)");
    }
}

CopyTicket start_copy(Worker& worker, const Piece& from, uint8_t* to, size_t pitch) {
    return static_cast<CopyEngine*>(worker.engine)->start(from, to, pitch);
}

void finish_copy(Worker& worker, CopyTicket ticket) {
    if (static_cast<CopyEngine*>(worker.engine)->finish(ticket) % 256 == 0) {
        show_life(); // within a long op
    }
}

} // namespace hexloom::npu
