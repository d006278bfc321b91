#include "record.h"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iterator>
#include <sstream>

#include "base/hash.h"
#include "diagnostics/text.h"
#include "os/pages.h"

namespace hexloom::many_cores {
namespace {

constexpr uint32_t fresh_starts = 8;

std::chrono::steady_clock::time_point* next_mark = nullptr;

void mark() { *next_mark++ = std::chrono::steady_clock::now(); }

std::string kind_of(const std::string& work, const BatchView& batch, uint32_t index) {
    const Command& command = batch.commands[index];
    Hash hash;
    hash.add_words(batch.bytes + command.params_at, command.params_bytes);
    for (uint32_t i = 0; i < command.operand_count; ++i) {
        const auto number = read_as<uint32_t>(batch.bytes + command.operands_at + 4 * i);
        if (number != no_tensor) {
            hash.add_words(batch.tensors[number].shape, sizeof(TensorDesc::shape));
            hash.add(static_cast<uint64_t>(batch.tensors[number].type));
        }
    }
    return text("{}/{}.{}/{}/{:x}", work, static_cast<int>(command.code), command.phase,
                command.tasks, hash.value());
}

} // namespace

double median(std::vector<double> samples) {
    std::ranges::sort(samples);
    return samples.empty() ? 0 : samples[(samples.size() - 1) / 2];
}

void Recording::load(const std::string& file) {
    std::ifstream in(file);
    for (std::string name, line; in >> name && std::getline(in, line);) {
        std::istringstream numbers(line);
        samples[name] = {std::istream_iterator<double>(numbers), {}};
    }
}

void Recording::save(const std::string& file) const {
    std::ofstream out(file);
    for (const auto& [name, numbers] : samples) {
        out << name;
        for (const double number : numbers) {
            out << ' ' << static_cast<int64_t>(number);
        }
        out << '\n';
    }
}

Status Recording::record(const std::string& work, const BatchView& batch, WorkFunction* kernels,
                         uint32_t pass) {
    static const Result<os::Pages> scratch = os::Pages::allocate(os::huge_page_bytes);
    const Platform platform{.relax = [](uint32_t) {}, .between_tasks = mark};
    BatchHeader header = *batch.header;
    header.commands = header.workers = 1;
    std::vector<uint32_t> counters(run_counters(header));
    Command part{};
    Run run{.batch = batch, .platform = &platform, .counters = counters.data()};
    run.batch.header = &header;
    run.batch.commands = &part;
    Worker worker{.scratch = scratch->bytes().data()};

    // Samples are sorted afterwards, so that nothing but kernels runs meanwhile.
    struct Piece {
        uint32_t command, first_task, tasks;
    };
    std::vector<Piece> pieces;
    size_t tasks = 0;
    for (uint32_t index = 0; index < batch.header->commands; ++index) {
        const uint32_t all = batch.commands[index].tasks;
        const uint32_t step = pass == 0 ? all : std::max(all / fresh_starts, 2U);
        // From the back, so that no piece has prefetched the next one's weights.
        for (uint32_t end = all, count = pass % step; end > 0; end -= count, count = 0) {
            count = std::min(count == 0 ? step : count, end);
            pieces.push_back({index, end - count, count});
        }
        tasks += all;
    }
    std::vector<std::chrono::steady_clock::time_point> marks(tasks + 2 * pieces.size());
    next_mark = marks.data();
    for (const Piece& piece : pieces) {
        part = batch.commands[piece.command];
        part.first_task = piece.first_task;
        part.tasks = piece.tasks;
        part.barrier_after = 1;
        std::fill_n(counters.data(), 2 * counter_row(header), 0);
        mark();
        kernels(run, worker);
    }

    const auto* at = marks.data();
    for (const Piece& piece : pieces) {
        const std::string kind = kind_of(work, batch, piece.command);
        samples[text("{}/pass{}", kind, pass)];
        for (uint32_t i = 0; i < piece.tasks; ++i) {
            samples[text("{}/{}{}", kind, i == 0 ? "first" : "later", piece.first_task + i)]
                .push_back((at[i + 2] - at[i == 0 ? 0 : i + 1]) / std::chrono::nanoseconds(1));
        }
        at += piece.tasks + 2;
    }
    return static_cast<Status>(run.status);
}

bool Recording::has(const std::string& work, const BatchView& batch, uint32_t pass) const {
    for (uint32_t index = 0; index < batch.header->commands; ++index) {
        if (!samples.contains(text("{}/pass{}", kind_of(work, batch, index), pass))) {
            return false;
        }
    }
    return true;
}

Timing Recording::timing(const std::string& work, const BatchView& batch, uint32_t command) const {
    const std::string kind = kind_of(work, batch, command);
    const auto time = [&](const char* turn, uint32_t task) {
        const auto found = samples.find(text("{}/{}{}", kind, turn, task));
        return found != samples.end() ? median(found->second) : 0;
    };
    const uint32_t tasks = batch.commands[command].tasks;
    std::vector<double> excess;
    for (uint32_t task = 0; task < tasks; ++task) {
        if (time("first", task) > 0 && time("later", task) > 0) {
            excess.push_back(time("first", task) - time("later", task));
        }
    }
    Timing timing{.setup = std::max(median(excess), 0.0)};
    for (uint32_t task = 0; task < tasks; ++task) {
        const double later = time("later", task);
        timing.tasks.push_back(later > 0 ? later
                                         : std::max(time("first", task) - timing.setup, 0.0));
    }
    return timing;
}

} // namespace hexloom::many_cores
