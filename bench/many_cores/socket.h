#pragma once

// A simulated processor. Each core is a coroutine with a clock of its own, and the one whose clock
// is the earliest runs, so a run always gives the same figures. Times are in nanoseconds.
//
// A cache line moves to a core that writes it, one core at a time. Cores that read it wait for
// those moves, and then get their copies together. Memory is one queue with the socket's bandwidth.

#include <ucontext.h>

#include <bitset>
#include <deque>
#include <functional>
#include <queue>
#include <unordered_map>
#include <vector>

#include "batch/format.h"

namespace hexloom::many_cores {

struct SocketCosts {
    double line_time;
    double bandwidth; ///< in bytes a nanosecond, which is GB/s
};

class Socket {
public:
    /// A core has at most `window` bytes on their way from memory.
    Socket(SocketCosts costs, double window) : costs_(costs), window_(window) {}

    /// Calls job(number) on each core, and returns when the last has ended.
    double run(uint32_t cores, const std::function<void(uint32_t)>& job);

    // The rest is for the core that is running.

    [[nodiscard]] uint32_t core() const { return running_; }
    [[nodiscard]] double now() const { return cores_[running_].clock; }
    void read(const void* word);
    void write(const void* word);
    /// Spins until somebody writes a line that it has read since it last did so.
    void spin();
    /// Works for so long, or for longer if memory cannot bring the bytes in that time.
    void work(double time, double bytes);
    /// Asks memory for a line, which takes the core so long unless its window is full. A burst
    /// of these is not interleaved with other cores' requests.
    void prefetch(double time);
    /// Waits for bytes that lie in other cores' caches.
    void gather(double bytes);

    static constexpr uint32_t line_bytes = 64;

private:
    /// At first a line is in the cache of core 0, which has zeroed it.
    struct Line {
        std::bitset<max_workers> holders = 1;
        bool is_dirty = true;
        double free_at = 0;
        std::vector<uint32_t> spinners;
    };

    struct Core {
        ucontext_t context{};
        std::vector<char> stack;
        double clock = 0;
        bool spins = false;
        std::vector<Line*> watched;
        std::deque<double> arrivals; ///< of the lines that it has prefetched
    };

    static void start();
    /// Lets the cores whose clocks are earlier go first.
    void take_turn();
    Line& line_of(const void* word);
    /// When memory has brought bytes that are asked for now.
    double fetch(double bytes);

    using Turn = std::pair<double, uint32_t>;

    SocketCosts costs_;
    double window_;
    const std::function<void(uint32_t)>* job_ = nullptr;
    std::vector<Core> cores_;
    std::priority_queue<Turn, std::vector<Turn>, std::greater<>> ready_;
    uint32_t running_ = 0;
    ucontext_t dispatcher_{};
    std::unordered_map<uintptr_t, Line> lines_;
    double memory_free_at_ = 0;
};

} // namespace hexloom::many_cores
