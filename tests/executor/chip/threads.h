#pragma once

// The library's threads take turns on one real thread. Each has a clock of its own, and the one
// whose clock is furthest behind runs. So every run gives the same counts and times, and work
// overlaps exactly where the code lets it.

#include <array>
#include <initializer_list>
#include <utility>

#include "chip/timing.h"
#include "isa/registers.h"

namespace hexloom::executor {

struct Packet;

struct Thread {
    enum class State : uint8_t { Free, Ready, OnFutex, OnDma, Ended };

    State state;
    bool has_vector_unit;
    uint32_t address; ///< of the packet that runs, or runs next
    uint32_t futex;
    Ticks now;
    Ticks settled;    ///< when it last took its issue slots
    uint32_t packets; ///< since then
    uint64_t all_packets;
    uint64_t vtcm_scalar_loads;
    std::pair<uint32_t, uint32_t> reservation; ///< an address, and the word that was there
    uint32_t fresh_vectors;                    ///< a bit for each that the last packet wrote
    Packet* last_packet;
    Ticks left_at; ///< when its last turn ended
    ScalarRegisters saved_scalars;
    VectorRegisters saved_vectors;
};

/// The first serves the host's calls.
inline std::array<Thread, 10> threads;
inline Thread* self = threads.data();

inline void wait_until(Ticks time) { self->now = time > self->now ? time : self->now; }
void pause_for(Ticks ticks);
/// Lets other threads run after this packet.
void end_turn(Thread::State state = Thread::State::Ready);
/// Wakes at most so many of those that sleep on a word, and says how many.
uint32_t wake(uint32_t futex, uint32_t most);

/// Makes a thread ready to call a function. It ends when that returns.
void start(Thread& thread, uint32_t function, uint32_t stack_top,
           std::initializer_list<uint32_t> arguments);
/// Calls a function on the first thread, runs all threads until it returns, and gives its result.
uint32_t run_call(uint32_t function, std::initializer_list<uint32_t> arguments);

} // namespace hexloom::executor
