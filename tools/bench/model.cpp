// What `hexloom bench` measures with a model. Every run is one of the user's own llama-bench, which
// feeds the same pseudo-random tokens each time.

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>
#include <fstream>
#include <numeric>
#include <sstream>

#include "bench/bench.h"
#include "bench/logits.h"
#include "os/folder.h"
#include "programs.h"

namespace hexloom::tools {
namespace {

/// Of the logits' spread. On SmolLM2-135M in Q4_0, stock differs from itself by up to 0.07 with
/// `-fa off`, and the logits of another token differ by 0.67 or more.
constexpr double allowed_logit_error = 0.25;

using Logits = std::vector<std::vector<float>>;

/// Adds the whole records of a file, and removes it.
void take_logits(const std::filesystem::path& path, Logits& logits) {
    std::ifstream in(path, std::ios::binary);
    for (uint32_t count = 0; in.read(reinterpret_cast<char*>(&count), sizeof count) && count > 0 &&
                             count <= 1U << 24;) {
        std::vector<float> row(count);
        if (in.read(reinterpret_cast<char*>(row.data()), std::ssize(row) * 4)) {
            logits.push_back(std::move(row));
        }
    }
    std::filesystem::remove(path);
}

double mean_of(const std::vector<float>& values) {
    return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

/// The standard deviation of the differences, over that of the reference: a shift of all logits
/// changes no probability. The worst evaluation counts, since a prompt and a token run different
/// kernels. NaN if any logit is.
double logit_error(const Logits& ours, const Logits& reference) {
    double worst = 0;
    for (size_t i = 0; i < reference.size(); ++i) {
        const std::vector<float>& right = reference[i];
        const double mean = mean_of(right);
        const double shift = mean_of(ours[i]) - mean;
        double errors = 0;
        double spread = 0;
        for (size_t j = 0; j < right.size(); ++j) {
            errors += std::pow(double{ours[i].at(j)} - right[j] - shift, 2);
            spread += std::pow(right[j] - mean, 2);
        }
        const double relative = errors == 0 ? 0 : std::sqrt(errors / spread);
        worst = relative > worst || std::isnan(relative) ? relative : worst;
    }
    return worst;
}

double median_of(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

struct Entrant : Contender {
    std::string failure;
    Logits logits;
    std::vector<double> prompt_rates;
    std::vector<double> generation_rates;
    std::vector<double> loads; ///< the cores that other programs took in each round

    [[nodiscard]] std::string name() const { return target.empty() ? "stock" : target; }
};

struct Contest {
    const BenchRequest& request;
    std::vector<std::string> llama_bench; ///< the start of each command
    std::string plugin;
    std::filesystem::path recorder;
    std::filesystem::path logits_file;
    BenchJson facts; ///< of the model and the program

    /// Untimed, with the logits recorded. Gives a rough rate, or 0 after a failure.
    double check(Entrant& entrant, uint32_t prompt, uint32_t generated) {
        const std::vector<double> rates =
            run(entrant, prompt, generated, false, {{logits_variable, logits_file.string()}});
        take_logits(logits_file, entrant.logits);
        return rates.empty() ? 0 : rates[0];
    }

    void time(Entrant& entrant, uint32_t prompt, uint32_t generated, bool warm_up) {
        const LoadMeter load = start_load_meter();
        if (const std::vector<double> rates = run(entrant, prompt, generated, warm_up, {});
            !rates.empty()) {
            entrant.prompt_rates.push_back(rates[0]);
            entrant.generation_rates.push_back(rates[1]);
            if (const std::optional<double> taken = load()) {
                entrant.loads.push_back(*taken);
            }
        }
    }

    /// Tokens a second of the prompt and of generation, where asked for. Empty after a failure.
    std::vector<double> run(Entrant& entrant, uint32_t prompt, uint32_t generated, bool warm_up,
                            Settings settings) {
        if (!entrant.failure.empty()) {
            return {};
        }
        std::vector<std::string> command = llama_bench;
        command.insert(command.end(),
                       {"-p", std::to_string(prompt), "-n", std::to_string(generated), "-r", "1",
                        "-o", "jsonl", "-dev", entrant.devices});
        if (!warm_up) {
            command.emplace_back("--no-warmup");
        }
        command.insert(command.end(), request.more.begin(), request.more.end());
        settings["GGML_BACKEND_PATH"] = entrant.target.empty() ? "" : plugin;
        settings["HEXLOOM_TARGET"] = entrant.target;
        settings["HEXLOOM_REQUIRE"] = "1";
        if (settings.contains(logits_variable)) {
            preload(recorder, settings);
        }
        const Result<Finished> finished = run_to_end(command, settings);
        if (!finished) {
            entrant.failure = finished.error().message;
            return {};
        }
        std::vector<double> rates = read_rates(finished->output);
        if (!finished->succeeded || rates.empty()) {
            entrant.failure = "llama-bench failed." + error_lines_of(finished->output);
        } else if (rates.size() != size_t{prompt > 0} + size_t{generated > 0}) {
            entrant.failure = "the options after -- ask for several tests; give each one value";
        }
        return entrant.failure.empty() ? rates : std::vector<double>{};
    }

    std::vector<double> read_rates(const std::string& output) {
        std::vector<double> rates;
        std::istringstream lines(output);
        for (std::string line; std::getline(lines, line);) {
            // Not parsed as it stands: llama-bench does not escape every byte of a file's name.
            std::erase_if(line, [](char c) { return c < ' ' || c > '~'; });
            const BenchJson row = BenchJson::parse(line, nullptr, false);
            if (!row.contains("avg_ts")) {
                continue;
            }
            rates.push_back(row["avg_ts"]);
            for (const char* name :
                 {"model_type", "model_size", "model_n_params", "build_commit", "n_threads"}) {
                facts[name] = row.value(name, BenchJson());
            }
        }
        return rates;
    }
};

BenchJson result_of(const Entrant& entrant, const Entrant& reference) {
    BenchJson row{{"name", entrant.name()}, {"failure", nullptr}};
    if (!entrant.failure.empty()) {
        row["failure"] = entrant.failure;
        return row;
    }
    row["prompt_tokens_per_second"] = median_of(entrant.prompt_rates);
    row["generated_tokens_per_second"] = median_of(entrant.generation_rates);
    row["prompt_rounds"] = entrant.prompt_rates;
    row["generated_rounds"] = entrant.generation_rates;
    row["logit_error"] = row["logits_agree"] = nullptr;
    if (&entrant != &reference && !reference.logits.empty() &&
        entrant.logits.size() == reference.logits.size()) {
        const double found = logit_error(entrant.logits, reference.logits);
        row["logit_error"] = std::isfinite(found) ? BenchJson(found) : BenchJson();
        row["logits_agree"] = found <= allowed_logit_error;
    }
    return row;
}

/// A power of two within the limits, unless the user has chosen.
uint32_t chosen_or(uint32_t chosen, double affordable, double least, double most) {
    return chosen != 0 ? chosen
                       : std::bit_floor(static_cast<uint32_t>(std::clamp(affordable, least, most)));
}

} // namespace

Result<BenchJson> compare_on_model(const BenchRequest& request,
                                   const std::vector<Contender>& contenders) {
    const auto command = HEXLOOM_TRY(llama_bench_command(request.llama_bench, request.model));
    const auto plugin = HEXLOOM_TRY(find_module("libggml-hexloom.so"));
    const auto recorder = HEXLOOM_TRY(find_module("preload/libhexloom-logits.so"));
    const os::TemporaryFolder folder = HEXLOOM_TRY(os::make_temporary_folder());
    Contest contest{request, command, plugin.string(), recorder, *folder / "logits"};
    const LoadMeter throughout = start_load_meter();
    std::vector<Entrant> entrants;
    entrants.reserve(contenders.size());
    double slowest = INFINITY;
    for (const Contender& contender : contenders) {
        Entrant& entrant = entrants.emplace_back(Entrant{contender});
        show_progress(entrant.name() + ": the logits of two tokens");
        const double rate = contest.check(entrant, 0, 2);
        if (!entrants[0].failure.empty()) {
            return error("'{}' does not run even without Hexloom: {}", request.model,
                         entrant.failure);
        }
        slowest = rate > 0 ? std::min(slowest, rate) : slowest;
    }
    // The slowest contender takes some seconds for each test.
    const uint32_t prompt = chosen_or(request.prompt, 16 * slowest, 4, 256);
    const uint32_t generated = chosen_or(request.generate, 4 * slowest, 2, 32);
    const bool crawls = slowest < 2;
    const uint32_t rounds = request.rounds != 0 ? request.rounds : crawls ? 1 : 3;
    for (Entrant& entrant : entrants) {
        show_progress(text("{}: the logits of a prompt of {}", entrant.name(), prompt));
        contest.check(entrant, prompt, 0);
    }
    for (uint32_t round = 0; round < rounds; ++round) {
        // Each round starts with another contender, since a phone slows down as it warms up.
        for (size_t turn = 0; turn < entrants.size(); ++turn) {
            Entrant& entrant = entrants[(round + turn) % entrants.size()];
            show_progress(text("{}: round {} of {}", entrant.name(), round + 1, rounds));
            contest.time(entrant, prompt, generated, !crawls);
        }
    }
    BenchJson report = contest.facts;
    report["prompt_tokens"] = prompt;
    report["generated_tokens"] = generated;
    report["rounds"] = rounds;
    // A brief run is lost in the ticks of the system's clock, and a burst in the mean of all runs.
    std::optional<double> load = throughout();
    for (const Entrant& entrant : entrants) {
        report["contenders"].push_back(result_of(entrant, entrants[0]));
        if (!entrant.loads.empty()) {
            load = std::max(load.value_or(0), median_of(entrant.loads));
        }
    }
    const BenchJson threads = report["n_threads"];
    add_load(report, load, threads.is_number() ? threads.get<int>() : INT_MAX);
    return report;
}

} // namespace hexloom::tools
