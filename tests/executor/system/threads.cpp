// Threads, their vector units, and the performance monitor.
//
// Fault: "two-threads", with which no third can be started.

#include <sched.h>

#include <algorithm>

#include "chip/dma.h"
#include "chip/memory.h"
#include "report.h"
#include "system/services.h"

namespace hexloom::executor {
namespace {

using State = Thread::State;

uint32_t number_of(const Thread* thread) { return static_cast<uint32_t>(thread - threads.data()); }

uint32_t workers() {
    return std::count_if(threads.begin() + 1, threads.end(),
                         [](const Thread& thread) { return thread.state != State::Free; });
}

uint32_t create_thread(uint32_t id, uint32_t attributes, uint32_t function, uint32_t argument) {
    auto* thread = std::ranges::find(threads, State::Free, &Thread::state);
    if (thread == threads.end() || (workers() == 2 && has_fault("two-threads"))) {
        return refused;
    }
    const auto stack_bytes = load<uint32_t>(attributes + 24);
    const auto stack = load<uint32_t>(attributes + 28);
    writable(stack, stack_bytes, false);
    mark(stack, stack_bytes, Line::Stack);
    start(*thread, function, stack + stack_bytes, {argument});
    store(id, number_of(thread));
    return 0;
}

/// One who waits for a thread sleeps on its number, which is no word's address.
uint32_t join_thread(uint32_t id) {
    if (threads.at(id).state == State::Ended) {
        threads[id].state = State::Free;
    } else {
        retry_after(id);
    }
    return 0;
}

uint32_t exit_thread(uint32_t status) {
    wake(number_of(self), UINT32_MAX);
    end_turn(State::Ended);
    return status;
}

void check_may_sleep() {
    if (dma::is_running()) {
        complain("a thread sleeps with DMA queued, which pauses until it wakes");
    }
}

uint32_t wait_on_futex(uint32_t word, uint32_t value) {
    spend_system_call();
    if (load<uint32_t>(word) == value) {
        check_may_sleep();
        self->futex = word;
        end_turn(State::OnFutex);
    }
    return 0;
}

uint32_t wake_futex(uint32_t word, uint32_t most) {
    spend_system_call();
    return wake(word, most);
}

uint32_t sleep_for(uint32_t low, uint32_t high) {
    check_may_sleep();
    spend_system_call();
    pause_for((uint64_t{high} << 32 | low) * timing.microsecond);
    sched_yield(); // it may be waiting for another process
    return 0;
}

uint32_t lock_vector_unit(uint32_t mode) {
    spend_system_call();
    const auto taken = std::ranges::count(threads, true, &Thread::has_vector_unit);
    self->has_vector_unit = mode == 1 && taken < timing.costs.vector_units;
    return self->has_vector_unit ? 0 : refused;
}

// Between two readings, a counter grows by the number of its event.
std::array<uint32_t, 11> monitor;
bool counting;

uint32_t read_monitor(uint32_t which) {
    const uint32_t counter = which < 4 ? which : which - 2;
    const uint32_t low = monitor[counter < 4 ? 5 : 10] >> counter % 4 * 8 & 0xFF;
    const uint32_t high = monitor[4] >> counter * 2 & 3;
    return monitor.at(which) += counting ? high << 8 | low : 0;
}

} // namespace

uint32_t read_event_counter(uint32_t counter) {
    if (timing.version < 79) {
        fail("a program reads the hardware counters itself before v79");
    }
    return read_monitor(counter < 4 ? counter : counter + 2);
}

void audit_threads() {
    if (workers() != 0) {
        complain("the process ends while workers run");
    }
}

Services thread_services() {
    return {
        {"qurt_thread_create", create_thread},
        {"qurt_thread_join", join_thread},
        {"qurt_thread_exit", exit_thread},
        {"qurt_thread_get_id", +[] { return number_of(self); }},
        {"qurt_thread_get_priority", +[] { return 192U; }},
        {"qurt_futex_wait", wait_on_futex},
        {"qurt_futex_wake", wake_futex},
        {"qurt_timer_sleep", sleep_for},
        {"qurt_hvx_get_units", +[] { return timing.costs.vector_units << 8; }},
        {"qurt_hvx_lock", lock_vector_unit},
        {"qurt_hvx_unlock",
         +[] { return std::exchange(self->has_vector_unit, false) ? 0 : refused; }},
        {"qurt_pmu_set", +[](uint32_t which, uint32_t value) { return monitor.at(which) = value; }},
        {"qurt_pmu_get", read_monitor},
        {"qurt_pmu_enable", +[](uint32_t on) -> uint32_t { return counting = on != 0; }},
    };
}

} // namespace hexloom::executor
