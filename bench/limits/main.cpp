// The two limits of this machine: bytes read from memory, and int8 multiply-adds from registers.

#include <CLI/CLI.hpp>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <thread>

#include "probes.h"
#include "targets/cpu/cpu.h"

namespace {

using namespace hexloom;

/// The seconds that `threads` threads take for job(0), job(1) and so on.
double seconds(size_t threads, const std::function<void(size_t)>& job) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> running;
    running.reserve(threads);
    for (size_t i = 0; i < threads; ++i) {
        running.emplace_back(job, i);
    }
    for (std::thread& thread : running) {
        thread.join();
    }
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

} // namespace

int main(int argc, char** argv) {
    CLI::App app("Measures this machine's memory bandwidth and int8 arithmetic rate");
    size_t threads = std::thread::hardware_concurrency();
    app.add_option("--threads", threads)->check(CLI::Range(1U, max_workers));
    CLI11_PARSE(app, argc, argv);

    const Result<Options> options = read_options(std::getenv);
    const Result<size_t> best = options ? best_instruction_set(*options) : options.error();
    if (!best) {
        return app.exit(CLI::RuntimeError(best.error().message, 1));
    }
    constexpr size_t bytes = size_t{768} << 20; // far more than any cache
    Result<std::unique_ptr<Memory>> memory =
        make_cpu_device({}, instruction_sets()[*best])->allocate(bytes);
    if (!memory) {
        return app.exit(CLI::RuntimeError(memory.error().message, 1));
    }
    uint8_t* data = (*memory)->data();
    std::memset(data, 1, bytes);

    const Probes& probes = *probes_of_set[*best];
    const size_t share = bytes / threads / 4096 * 4096;
    constexpr uint64_t multiply_adds = uint64_t{1} << 32;
    double bandwidth = 0;
    double arithmetic = 0;
    for (int run = 0; run < 2; ++run) {
        for (const size_t streams : {1, 2, 4}) {
            const auto read = [&](size_t i) { probes.read(data + i * share, share, streams); };
            bandwidth =
                std::max(bandwidth, static_cast<double>(share * threads) / seconds(threads, read));
        }
        const auto multiply = [&](size_t) { probes.multiply(multiply_adds); };
        arithmetic = std::max(arithmetic, static_cast<double>(multiply_adds * threads) /
                                              seconds(threads, multiply));
    }
    std::printf("{\"bytes_per_second\": %.0f, \"macs_per_second\": %.0f}\n", bandwidth, arithmetic);
}
