#pragma once

// A device that is alone does its work in the call that asks for it. Where there are several, each
// has a queue. One or several, they form a team.

#include <atomic>

#include "host/options/options.h"
#include "host/runtime/command_queue.h"
#include "host/runtime/running_graphs.h"

namespace hexloom {

class Communicator;
class Stream;
struct SharedDevice;

struct Team {
    /// Work that waits for another device is queued on all of them under this one lock, so whatever
    /// is in a queue can finish.
    std::mutex mutex;
    std::vector<SharedDevice*> devices;
    std::vector<Communicator*> communicators;
    os::ForkHandler on_fork{{}, [this] { os::abandon(mutex); }};

    /// Queues the all-reduces that have been deferred.
    void flush(const Communicator* except = nullptr) const;
    /// Waits for all that is in any queue.
    void finish() const;
};

/// A device as its buffers and streams share it.
struct SharedDevice {
    std::string name;
    std::unique_ptr<Device> device;
    Options options;
    Team* team = nullptr;
    std::unique_ptr<CommandQueue> queue; ///< if the team has others
    RunningGraphs running;               ///< if it has none
    std::mutex turn;                     ///< then held to submit to `device` and wait for it
    std::atomic<int> backends = 0;       ///< that the program has open
    std::vector<Stream*> streams;
    os::ForkHandler on_fork{{}, [this] {
                                os::abandon(turn);
                                running.forget_other_threads();
                            }};

    /// The devices among which the system's memory is divided.
    [[nodiscard]] size_t sharers() const { return team->devices.size(); }

    /// Held to plan or queue work, and to look at a buffer's map.
    [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(team->mutex); }
    /// The same with the queue empty, to touch a buffer's bytes. To change its layout or free it,
    /// also wait for `running`.
    [[nodiscard]] std::unique_lock<std::mutex> lock_idle();

    /// Stands for all the work that the device has been given so far.
    CommandQueue::Ticket mark();
    void finish(CommandQueue::Ticket mark) const;
};

} // namespace hexloom
