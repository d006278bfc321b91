#include "counts.h"

#include <cmath>
#include <fstream>
#include <span>

#include "batch/format.h"
#include "chip/code.h"
#include "chip/memory.h"
#include "report.h"
#include "system/library.h"

namespace hexloom::executor {
namespace {

using Figures = std::map<std::string, uint64_t>;

template <class T> const T& hosts(uint32_t address) {
    return *reinterpret_cast<const T*>(readable(address, sizeof(T), true));
}

void count_commands(const npu::RunRequest& request, Figures& figures) {
    for (const uint32_t job : std::span(request.jobs, request.count)) {
        const auto& header = hosts<BatchHeader>(job + hosts<npu::Job>(job).batch_at);
        const auto* commands = reinterpret_cast<const Command*>(
            reinterpret_cast<const TensorDesc*>(&header + 1) + header.tensors);
        figures["commands"] += header.commands;
        for (const Command& command : std::span(commands, header.commands)) {
            figures["barriers"] += command.barrier_after;
        }
    }
}

void count_packets(Figures& figures) {
    for (uint32_t word = 0; word < packets.size(); ++word) {
        if (const Packet* packet = packets[word].get(); packet && packet->counts.visits > 0) {
            const std::string function = function_at(code_start + 4 * word);
            figures["packets/" + function] += packet->counts.visits;
            figures["loads/" + function] += packet->counts.vtcm_scalar_loads;
            figures["ticks/" + function] += packet->counts.ticks;
            figures[text("kind/{}", packet->kind)] += packet->counts.visits;
        }
    }
}

Figures of_totals() {
    return {{"system_calls", totals.system_calls},
            {"overhead_ticks", totals.overhead_ticks},
            {"stalls", totals.stalls},
            {"swaps", totals.swaps},
            {"descriptors", totals.descriptors},
            {"bypassing_descriptors", totals.bypassing_descriptors},
            {"outward_descriptors", totals.outward_descriptors},
            {"dma_bytes", totals.dma_bytes},
            {"bypassing_bytes", totals.bypassing_bytes},
            {"outward_bytes", totals.outward_bytes},
            {"dma_ticks", totals.dma_ticks},
            {"missed_bytes", totals.missed_bytes},
            {"prefetched_bytes", totals.prefetched_bytes},
            {"half_products", totals.half_products},
            {"byte_products", totals.byte_products},
            {"wide_products", totals.wide_products},
            {"drains", totals.drains},
            {"matrix_locks", totals.matrix_locks},
            {"matrix_ticks", totals.matrix_ticks},
            {"issue_ticks", totals.issue_ticks},
            {"calls", 1},
            {"chip/ticks_per_microsecond", timing.microsecond},
            {"chip/dma_megabytes_per_second", std::lround(timing.costs.dma_rate * 1000)},
            {"chip/workers", timing.costs.vector_units}};
}

} // namespace

uint32_t count_call(const npu::RunRequest& request, const std::function<uint32_t()>& call) {
    static const std::string path = setting("STAND_IN_COUNTS");
    if (path.empty()) {
        return call();
    }
    totals = {};
    for (const std::unique_ptr<Packet>& packet : packets) {
        if (packet) {
            packet->counts = {};
        }
    }
    const Ticks start = self->now;
    for (Thread& thread : threads) {
        thread.left_at = start;
        thread.last_packet = nullptr;
    }
    const uint32_t result = call();
    Figures figures = of_totals();
    figures["ticks"] = self->now - start;
    count_commands(request, figures);
    count_packets(figures);
    std::ofstream out(path, std::ios::app);
    for (const auto& [name, number] : figures) {
        out << name << '\t' << number << '\n';
    }
    if (!out.flush()) {
        fail(text("STAND_IN_COUNTS, '{}', cannot be written", path));
    }
    return result;
}

} // namespace hexloom::executor
