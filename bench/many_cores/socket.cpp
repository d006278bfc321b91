#include "socket.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

namespace hexloom::many_cores {
namespace {

/// Assumed: the misses that a first-level cache can wait for at once.
constexpr double lines_in_flight = 16;

Socket* current = nullptr;

} // namespace

void Socket::start() { (*current->job_)(current->running_); }

double Socket::run(uint32_t cores, const std::function<void(uint32_t)>& job) {
    current = this;
    job_ = &job;
    cores_.resize(cores);
    for (uint32_t number = 0; number < cores; ++number) {
        Core& core = cores_[number];
        core.stack.resize(size_t{64} << 10);
        getcontext(&core.context);
        core.context.uc_stack = {.ss_sp = core.stack.data(), .ss_size = core.stack.size()};
        core.context.uc_link = &dispatcher_;
        makecontext(&core.context, start, 0);
        ready_.emplace(0, number);
    }
    while (!ready_.empty()) {
        running_ = ready_.top().second;
        ready_.pop();
        swapcontext(&dispatcher_, &cores_[running_].context);
    }
    if (std::ranges::any_of(cores_, &Core::spins)) {
        throw std::logic_error("a core waits for ever");
    }
    return std::ranges::max_element(cores_, {}, &Core::clock)->clock;
}

void Socket::take_turn() {
    if (!ready_.empty() && ready_.top().first < now()) {
        ready_.emplace(now(), running_);
        swapcontext(&cores_[running_].context, &dispatcher_);
    }
}

Socket::Line& Socket::line_of(const void* word) {
    take_turn();
    return lines_[reinterpret_cast<uintptr_t>(word) / line_bytes];
}

void Socket::read(const void* word) {
    Line& line = line_of(word);
    Core& core = cores_[running_];
    if (!line.holders[running_]) {
        core.clock = std::max(core.clock, line.free_at) + costs_.line_time;
        line.free_at = std::exchange(line.is_dirty, false) ? core.clock : line.free_at;
        line.holders.set(running_);
    }
    if (std::ranges::count(core.watched, &line) == 0) {
        core.watched.push_back(&line);
    }
}

void Socket::write(const void* word) {
    Line& line = line_of(word);
    Core& core = cores_[running_];
    if (!line.holders[running_] || line.holders.count() > 1) {
        line.free_at = core.clock = std::max(core.clock, line.free_at) + costs_.line_time;
    }
    line.holders.reset().set(running_);
    line.is_dirty = true;
    for (const uint32_t number : std::exchange(line.spinners, {})) {
        if (Core& other = cores_[number]; std::exchange(other.spins, false)) {
            other.clock = std::max(other.clock, core.clock);
            ready_.emplace(other.clock, number);
        }
    }
}

void Socket::spin() {
    Core& core = cores_[running_];
    const std::vector<Line*> watched = std::exchange(core.watched, {});
    if (std::ranges::all_of(watched, [&](const Line* line) { return line->holders[running_]; })) {
        for (Line* line : watched) {
            if (std::ranges::count(line->spinners, running_) == 0) {
                line->spinners.push_back(running_);
            }
        }
        core.spins = true;
        swapcontext(&core.context, &dispatcher_);
    }
}

double Socket::fetch(double bytes) {
    return memory_free_at_ = std::max(memory_free_at_, now()) + bytes / costs_.bandwidth;
}

void Socket::work(double time, double bytes) {
    Core& core = cores_[running_];
    const double steps = std::ceil(bytes / window_);
    core.clock += steps == 0 ? time : 0;
    for (auto left = static_cast<uint64_t>(steps); left > 0; --left) {
        take_turn();
        const double arrival = fetch(bytes / steps);
        core.clock = std::max(core.clock + time / steps, arrival);
    }
}

void Socket::prefetch(double time) {
    Core& core = cores_[running_];
    core.arrivals.push_back(fetch(line_bytes));
    core.clock += time;
    if (static_cast<double>(core.arrivals.size() * line_bytes) > window_) {
        core.clock = std::max(core.clock, core.arrivals.front());
        core.arrivals.pop_front();
    }
}

void Socket::gather(double bytes) {
    cores_[running_].clock += std::ceil(bytes / line_bytes / lines_in_flight) * costs_.line_time;
}

} // namespace hexloom::many_cores
