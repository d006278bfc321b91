#include "chip/threads.h"

#include <algorithm>
#include <cstring>

#include "chip/code.h"
#include "chip/dma.h"
#include "chip/memory.h"
#include "report.h"
#include "system/services.h"

namespace hexloom::executor {
namespace {

using State = Thread::State;

/// A thread runs this far ahead of the others at most.
constexpr uint32_t packets_in_a_turn = 512;

Ticks issue_free; ///< when the core has issued all packets that threads have claimed
bool turn_is_over;
/// Whose the vector registers are. They are large, so they change hands only when they are used.
Thread* vectors_owner;

void take_vector_registers() {
    if (!self->has_vector_unit) {
        fail("a thread uses HVX without having locked a unit");
    }
    if (vectors_owner != nullptr) {
        vectors_owner->saved_vectors = vectors;
    }
    vectors = self->saved_vectors;
    vectors_owner = self;
}

void take_issue_slots() {
    const Ticks ticks = Ticks{self->packets} * timing.core_packet;
    totals.issue_ticks += ticks;
    if (ticks > 0) {
        issue_free = std::max(issue_free, self->settled) + ticks;
        wait_until(issue_free);
    }
    self->packets = 0;
}

Thread* furthest_behind() {
    for (;;) {
        Thread* next = self->state == State::Ready ? self : nullptr;
        for (Thread& thread : threads) {
            if (thread.state == State::Ready && (next == nullptr || thread.now < next->now)) {
                next = &thread;
            }
        }
        if (!dma::advance(next != nullptr ? next->now : never)) {
            return next;
        }
    }
}

void run_packet(Packet& packet) {
    Thread& thread = *self;
    if (packet.code.uses_vectors && (vectors_owner != self || !thread.has_vector_unit)) {
        take_vector_registers();
    }
    const Ticks before = thread.now;
    const uint64_t loads = thread.vtcm_scalar_loads;
    branch.taken = false;
    const MicroOp* op = packet.code.ops.data();
    for (const MicroOp* end = op + packet.code.ops.size(); op != end;) {
        op = op->run(op);
    }
    if (thread.vtcm_scalar_loads != loads) {
        packet.counts.vtcm_scalar_loads += thread.vtcm_scalar_loads - loads;
        thread.now += timing.vtcm_scalar_load;
    }
    const bool stalls = (std::exchange(thread.fresh_vectors, packet.vectors.written) &
                         packet.vectors.read_early) != 0;
    totals.stalls += stalls ? 1 : 0;
    thread.now += Ticks{timing.thread_packet} * (stalls ? 2 : 1);
    ++thread.packets;
    ++thread.all_packets;
    ++packet.counts.visits;
    packet.counts.ticks += thread.now - before;
    thread.last_packet = &packet;
    thread.address = branch.taken ? branch.target : thread.address + packet.bytes;
}

/// A service, and a packet that other threads or a unit can see, come first in a turn.
void run_turn() {
    self->settled = self->now;
    if (self->last_packet != nullptr) {
        self->last_packet->counts.ticks += self->now - self->left_at;
    }
    turn_is_over = false;
    for (bool first = true; !turn_is_over && self->packets < packets_in_a_turn; first = false) {
        Packet* packet = is_service(self->address) ? nullptr : &packet_at(self->address);
        if (!first && (packet == nullptr || packet->code.waits_for_turn)) {
            break;
        }
        packet != nullptr ? run_packet(*packet) : run_service(self->address);
    }
    self->left_at = self->now;
    take_issue_slots();
}

} // namespace

void pause_for(Ticks ticks) {
    self->now += ticks;
    end_turn();
}

void end_turn(State state) {
    self->state = state;
    turn_is_over = true;
}

uint32_t wake(uint32_t futex, uint32_t most) {
    uint32_t woken = 0;
    for (Thread& thread : threads) {
        if (thread.state == State::OnFutex && thread.futex == futex && woken != most) {
            thread.state = State::Ready;
            thread.now = std::max(thread.now, self->now + timing.wake);
            ++woken;
        }
    }
    return woken;
}

void start(Thread& thread, uint32_t function, uint32_t stack_top,
           std::initializer_list<uint32_t> arguments) {
    ScalarRegisters& registers = &thread == self ? scalars : thread.saved_scalars;
    std::memset(&registers, poison, sizeof registers);
    std::memset(thread.saved_vectors.v, poison, sizeof thread.saved_vectors.v);
    for (VectorRegister& each : thread.saved_vectors.v) {
        each.has_extra = false;
    }
    std::ranges::copy(arguments, registers.r);
    std::ranges::fill(registers.p, poison);
    registers.r[stack_pointer] = stack_top;
    registers.r[link_register] = find_service("qurt_thread_exit", false);
    thread.address = function;
    thread.state = State::Ready;
    thread.left_at = thread.now = self->now;
    thread.last_packet = nullptr;
}

uint32_t run_call(uint32_t function, std::initializer_list<uint32_t> arguments) {
    Thread& caller = threads.front();
    start(caller, function, caller_stack_top, arguments);
    while (caller.state != State::Ended) {
        Thread* next = furthest_behind();
        if (next == nullptr) {
            fail("every thread waits for another");
        }
        if (next != self) {
            self->saved_scalars = std::exchange(scalars, next->saved_scalars);
            self = next;
        }
        run_turn();
    }
    caller.address = 0;
    return scalars.r[0];
}

} // namespace hexloom::executor
