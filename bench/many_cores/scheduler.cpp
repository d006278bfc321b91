// device/work.cpp is compiled here once more, unchanged, as if for one more instruction set. Its
// atomic operations and prefetches go to the simulated socket, and its kernels only spend time.

#include "scheduler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace hexloom::many_cores {
namespace {

struct Range {
    uintptr_t start;
    uintptr_t end;
    uint32_t after; ///< the command that the worker had been through
};

struct Simulation {
    Socket socket;
    const std::vector<CommandCosts>& commands;
    double line_time; ///< that a core takes to stream a line
    Timeline timeline;
    std::vector<double> ends;
    std::vector<std::vector<int>> turns;       ///< how often each task was done
    std::vector<std::deque<Range>> prefetched; ///< by each worker
    std::vector<uint32_t> reached;             ///< each worker's command
    uint32_t period;
};

Simulation* simulation = nullptr;

uint32_t load_word(const uint32_t* word) {
    simulation->socket.read(word);
    return *word;
}

uint32_t add_to_word(uint32_t* word, uint32_t amount) {
    simulation->socket.write(word);
    return (*word += amount) - amount;
}

void prefetch_line(const void* line) {
    const auto at = reinterpret_cast<uintptr_t>(line);
    const uint32_t worker = simulation->socket.core();
    std::deque<Range>& ranges = simulation->prefetched[worker];
    if (ranges.empty() || ranges.back().end != at) {
        ranges.push_back({at, at, simulation->reached[worker]});
    }
    ranges.back().end += Socket::line_bytes;
    simulation->socket.prefetch(simulation->line_time);
}

} // namespace
} // namespace hexloom::many_cores

#define HEXLOOM_ISA simulated
#define __atomic_load_n(word, order) many_cores::load_word(word)
#define __atomic_fetch_add(word, amount, order) many_cores::add_to_word(word, amount)
#define __builtin_prefetch(line, ...) many_cores::prefetch_line(line)
#include "device/work.cpp"

namespace hexloom::simulated {
namespace {

using many_cores::simulation;

/// The bytes of a task's weights that its worker has in its cache already.
double bytes_at_hand(const Call& call, uint32_t task) {
    uintptr_t bytes = 0;
    const uint32_t passes = !has_known_weights(call) ? 0 : call.params<MatMulParams>().paired + 1;
    for (uint32_t pass = 0; pass < passes; ++pass) {
        const Piece weights = weights_of_task(call, task, pass);
        const auto start = reinterpret_cast<uintptr_t>(weights.data);
        for (const many_cores::Range& range : simulation->prefetched[call.worker().index]) {
            const uintptr_t end = std::min(range.end, start + weights.row_bytes);
            bytes += end - std::min(end, std::max(range.start, start));
        }
    }
    return static_cast<double>(bytes);
}

/// A task takes its recorded time even if its weights were prefetched.
void spend_time(Call& call) {
    const many_cores::CommandCosts& costs = simulation->commands[call.index()];
    many_cores::Socket& socket = simulation->socket;
    const double others = 1 - 1.0 / call.run().batch.header->workers;
    simulation->reached[socket.core()] = call.index();
    auto& ranges = simulation->prefetched[socket.core()];
    while (!ranges.empty() && ranges.front().after + simulation->period <= call.index()) {
        ranges.pop_front();
    }
    uint32_t gathered = UINT32_MAX;
    for (uint32_t task = 0; call.next(task);) {
        double& start = simulation->timeline.starts[call.index()];
        start = std::min(start, socket.now());
        if (std::exchange(gathered, task / costs.gathering) != task / costs.gathering) {
            socket.gather(costs.gathered_bytes * others);
        }
        const double time = costs.timing.tasks[task];
        const double at_hand = std::min(1.0, bytes_at_hand(call, task) / (costs.task_bytes + 1));
        socket.work((call.claimed() == 1 ? costs.timing.setup : 0) + time * at_hand, 0);
        socket.work(time * (1 - at_hand), costs.task_bytes * (1 - at_hand));
        ++simulation->turns[call.index()][task];
        simulation->ends[call.index()] = std::max(simulation->ends[call.index()], socket.now());
    }
}

} // namespace

template <class Row> void kernel(Call& call) { spend_time(call); }

} // namespace hexloom::simulated

namespace hexloom::many_cores {
namespace {

/// As fast as a core was in the command that moves the most.
double time_for_a_line(const std::vector<CommandCosts>& commands) {
    const auto bytes = [](const CommandCosts& costs) {
        return costs.task_bytes * static_cast<double>(costs.timing.tasks.size());
    };
    const CommandCosts& most = *std::ranges::max_element(commands, {}, bytes);
    return std::reduce(most.timing.tasks.begin(), most.timing.tasks.end()) / bytes(most) *
           Socket::line_bytes;
}

void check_order(const BatchView& batch, const Simulation& done) {
    double stage_start = 0;
    double stage_end = 0;
    for (uint32_t index = 0; index < batch.header->commands; ++index) {
        if (std::ranges::count(done.turns[index], 1) != batch.commands[index].tasks ||
            done.timeline.starts[index] < stage_start) {
            throw std::logic_error("a task was done too early, twice or never");
        }
        stage_end = std::max(stage_end, done.ends[index]);
        stage_start = batch.commands[index].barrier_after != 0 ? stage_end : stage_start;
    }
}

} // namespace

Timeline simulate(const BatchView& batch, const std::vector<CommandCosts>& commands,
                  uint32_t period, SocketCosts costs) {
    const uint32_t workers = batch.header->workers;
    Simulation own{.socket = {costs, simulated::bytes_in_flight},
                   .commands = commands,
                   .line_time = time_for_a_line(commands),
                   .timeline = {std::vector<double>(commands.size(), INFINITY)},
                   .ends = std::vector<double>(commands.size()),
                   .reached = std::vector<uint32_t>(workers),
                   .period = period};
    simulation = &own;
    own.prefetched.resize(workers);
    for (const CommandCosts& command : commands) {
        own.turns.emplace_back(command.timing.tasks.size());
    }
    struct alignas(Socket::line_bytes) Line {
        uint32_t words[Socket::line_bytes / sizeof(uint32_t)];
    };
    std::vector<Line> counters(ceil_div(run_counters(*batch.header), std::size(Line{}.words)));
    Line gate{};
    const Platform platform{.relax = [](uint32_t) { simulation->socket.spin(); }};
    alignas(Line) Run run{.batch = batch, .platform = &platform, .counters = counters[0].words};
    own.timeline.end = own.socket.run(workers, [&](uint32_t index) {
        // The pool's helpers are taken to be awake. Each passes its gate on the way in and out.
        Worker worker{.index = index};
        own.socket.write(&gate);
        simulated::work(run, worker);
        own.socket.write(&gate);
    });
    simulation = nullptr;
    check_order(batch, own);
    return own.timeline;
}

} // namespace hexloom::many_cores
