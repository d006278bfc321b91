#include "bench/bench.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <iostream>
#include <regex>

#include "chips.h"
#include "diagnostics/log.h"
#include "format.h"
#include "host/runtime/self_test.h"
#include "os/path.h"
#include "targets/auto/auto.h"
#include "targets/targets.h"

namespace hexloom::tools {
namespace {

/// Hexloom's warnings and errors, which say what is switched off and why.
std::vector<std::string> bench_warnings;

bool is_model_of_npu(const std::string& target) {
    return target == "emulator" || target == "checked";
}

/// Opens a target, tests and measures it, and closes it again. If it works, it becomes a contender.
BenchJson measure_target(const std::string& target, Options options,
                         std::vector<Contender>& contenders) {
    show_progress(target + ": starting, and testing itself");
    options.targets = {target};
    const std::vector<std::unique_ptr<Device>> devices = open_devices(options);
    BenchJson row{
        {"name", target}, {"failure", "it does not start"}, {"emulated", is_model_of_npu(target)}};
    if (devices.empty()) {
        return row;
    }
    Device& device = *devices[0];
    row["description"] = device.description();
    row["emulated"] = is_model_of_npu(target) || (target == "hexagon" && !could_have_npu());
    const Result<> passed = check_known_answers(device);
    const LoadMeter load = start_load_meter();
    const Result<BenchJson> kernels =
        passed ? measure_kernels(device)
               : error("it fails its self-test: {}", passed.error().message);
    if (!kernels) {
        row["failure"] = kernels.error().message;
        return row;
    }
    row["failure"] = nullptr;
    row["kernels"] = *kernels;
    add_load(row, load(), device.is_npu() ? 1 : static_cast<int>(device.machine(0).workers));
    if (device.is_npu()) {
        if (const Result<BenchJson> constants = measure_constants(device)) {
            row["constants"] = *constants;
        } else {
            log(LogLevel::Warning, "the constants were not measured: {}",
                constants.error().message);
        }
    }
    const std::string names = joined(devices, "/", [](const std::unique_ptr<Device>& each) {
        return (each->is_npu() ? "HTP" : "LOOM") + (each->number.empty() ? "0" : each->number);
    });
    contenders.push_back({target, names});
    return row;
}

/// Null if the host cannot be measured. The NPU is part of it if it has started.
BenchJson measure_device(const Options& options, bool with_npu) {
    show_progress("the device's profile");
    const Result<DeviceProfile> profile = refresh_profile(options, with_npu);
    if (!profile) {
        log(LogLevel::Warning, "the profile was not measured: {}", profile.error().message);
        return nullptr;
    }
    return BenchJson::parse(profile_as_json(*profile))["profile"];
}

std::string too_busy_in_words(const BenchJson& part) {
    return text(
        "the machine is too busy for these speeds to mean much. Other programs took {:.1f} of its "
        "cores; measure again when it is idle.",
        part["cores_taken_by_others"].get<double>());
}

/// The fastest for a prompt four times as long as its answer. A target must be right, and ahead by
/// more than noise.
BenchJson recommend_on_model(const BenchJson& model) {
    const auto time_of = [](const BenchJson& row) {
        return 4 / row["prompt_tokens_per_second"].get<double>() +
               1 / row["generated_tokens_per_second"].get<double>();
    };
    const BenchJson& stock = model["contenders"][0];
    if (!stock["failure"].is_null()) {
        return {{"name", nullptr}, {"advice", "None: the program fails without Hexloom."}};
    }
    if (model["too_busy"]) {
        return {{"name", nullptr}, {"advice", "None: " + too_busy_in_words(model)}};
    }
    const BenchJson* best = &stock;
    double gain = 1.03;
    for (const BenchJson& row : model["contenders"]) {
        if (row["failure"].is_null() && row["logits_agree"] != false &&
            !is_model_of_npu(row["name"]) && time_of(stock) / time_of(row) > gain) {
            best = &row;
            gain = time_of(stock) / time_of(row);
        }
    }
    const std::string name = (*best)["name"];
    return {
        {"name", name},
        {"advice",
         best == &stock
             ? "Run this model without Hexloom: no target is both right and clearly faster."
             : text(
                   "Use the target {0}: {1:.2f} times as fast as stock, for a prompt four times as "
                   "long as its answer.\n    HEXLOOM_TARGET={0} hexloom exec -- llama-cli -m MODEL",
                   name, gain)}};
}

BenchJson recommend_on_kernels(const BenchJson& targets) {
    const auto fastest = [&](const char* rate) {
        BenchJson name;
        double most = 0;
        for (const BenchJson& row : targets) {
            if (row["failure"].is_null() && !is_model_of_npu(row["name"]) &&
                row["kernels"][rate] > most) {
                name = row["name"];
                most = row["kernels"][rate];
            }
        }
        return name;
    };
    const BenchJson generation = fastest("gemv_gigabytes_per_second");
    if (generation.is_null()) {
        return {{"name", nullptr}, {"advice", "None: no target works. Run hexloom doctor."}};
    }
    return {{"name", generation},
            {"advice",
             text("Of Hexloom's targets, {} for generation and {} for prompts. To compare with the "
                  "program's own CPU backend:\n    hexloom bench model.gguf",
                  generation.get<std::string>(),
                  fastest("gemm_giga_ops_per_second").get<std::string>())}};
}

/// A report gets passed on, and folders carry people's names. Of a path, only the last part stays.
void drop_folders(BenchJson& value) {
    static const std::regex folders(R"((^|[\s'"(=])([A-Za-z]:|[~.]*)[/\\][^'":;\n]*[/\\])");
    if (value.is_string()) {
        value = std::regex_replace(value.get<std::string>().substr(0, 2000), folders, "$1.../");
    } else if (value.is_structured()) {
        std::for_each(value.begin(), value.end(), drop_folders);
    }
}

/// NaN for what could not be measured.
double figure(const BenchJson& value) { return value.is_number() ? value.get<double>() : NAN; }

std::string string_at(const BenchJson& row, const char* name) {
    return row[name].is_string() ? row[name].get<std::string>() : row[name].dump();
}

std::string target_as_text(const BenchJson& row) {
    const std::string name = row["name"];
    if (!row["failure"].is_null()) {
        return text("\nTarget {}: FAILED: {}\n", name, string_at(row, "failure"));
    }
    const BenchJson& kernels = row["kernels"];
    std::string lines = text(
        "\nTarget {}: {}\n{:>10.4g} us     a call with the smallest matmul\n"
        "{:>10.4g} GB/s   Q4_0 GEMV, over {} of weights\n{:>10.4g} Gop/s  Q4_0 GEMM, for 128 "
        "tokens\n",
        name, string_at(row, "description"), figure(kernels["call_microseconds"]),
        figure(kernels["gemv_gigabytes_per_second"]), size_in_words(kernels["gemv_weight_bytes"]),
        figure(kernels["gemm_giga_ops_per_second"]));
    if (row.contains("constants")) {
        lines += text("\n  measured      table  of the cost model for v{}; * is assumed there\n",
                      string_at(row["constants"], "version"));
        for (const BenchJson& cost : row["constants"]["rows"]) {
            lines += text("{:>10.4g} {:>10.4g}{} {}: {}\n", figure(cost["measured"]),
                          figure(cost["table"]), cost["table_is_assumed"] ? '*' : ' ',
                          string_at(cost, "unit"), string_at(cost, "meaning"));
        }
    }
    lines += row["too_busy"] ? text("  Note: {}\n", too_busy_in_words(row)) : "";
    return lines +
           (row["emulated"] ? "  This is emulation: the figures say nothing about a chip.\n" : "");
}

std::string profile_as_text(const BenchJson& profile) {
    if (profile.is_null() || profile["npu"].is_null()) {
        return "";
    }
    return text(
        "\nThe target auto chooses by a new profile{}. The NPU took {:.3g} times its modelled time "
        "for the GEMV, and {:.3g} times for the GEMM.\n",
        profile["under_load"] ? ", which was taken under load" : "",
        figure(profile["npu"]["gemv_factor"]), figure(profile["npu"]["gemm_factor"]));
}

std::string model_as_text(const BenchJson& model) {
    std::string lines =
        text("\nModel: {}, on {} threads. Tokens a second, as the median of {} in "
             "turns:\n{:<10}{:>12}{:>14}  logits\n",
             string_at(model, "model_type"), string_at(model, "n_threads"),
             string_at(model, "rounds"), "", "prompt " + string_at(model, "prompt_tokens"),
             "generate " + string_at(model, "generated_tokens"));
    for (const BenchJson& row : model["contenders"]) {
        const std::string name = row["name"];
        if (!row["failure"].is_null()) {
            lines += text("{:<10}FAILED: {}\n", name, string_at(row, "failure"));
            continue;
        }
        const BenchJson& agree = row["logits_agree"];
        lines += text(
            "{:<10}{:>12.2f}{:>14.2f}  {}\n", name, figure(row["prompt_tokens_per_second"]),
            figure(row["generated_tokens_per_second"]),
            name == "stock"   ? "the reference: the program's own CPU backend"
            : agree.is_null() ? "NOT COMPARED: that needs libllama as a shared library"
                              : text("{}, {:.1f}% of their spread apart",
                                     agree ? "agree" : "DIFFER", 100 * figure(row["logit_error"])));
    }
    return lines;
}

std::string bench_as_text(const BenchJson& report) {
    std::string lines =
        text("Hexloom {} on {}\n", string_at(report, "hexloom"), string_at(report, "chip"));
    for (const BenchJson& row : report["targets"]) {
        lines += target_as_text(row);
    }
    lines += profile_as_text(report["profile"]);
    lines += report["model"].is_null() ? "" : model_as_text(report["model"]);
    return printable(lines + "\nRecommendation: " + string_at(report["recommendation"], "advice") +
                     '\n');
}

bool has_fault(const BenchJson& rows) {
    return std::any_of(rows.begin(), rows.end(), [](const BenchJson& row) {
        return !row["failure"].is_null() || row.value("logits_agree", BenchJson()) == false;
    });
}

} // namespace

void show_progress(const std::string& step) { std::cerr << "hexloom: " << step << '\n'; }

ExitCode bench(const BenchRequest& request) {
    if (std::ifstream file(request.model); !request.model.empty() && (file.peek(), file.fail())) {
        return error("cannot read '{}': {}", request.model, std::strerror(errno));
    }
    log_sink = [](LogLevel level, const char* line) {
        if (level >= LogLevel::Warning) {
            std::cerr << line << '\n';
            bench_warnings.emplace_back(line);
        }
    };
    const Options options = HEXLOOM_TRY(read_options());
    std::vector<std::string> targets = targets_to_try(options);
    if (std::ranges::count(targets, "cpu") == 0) {
        targets.emplace_back("cpu");
    }
    BenchJson report{{"hexloom", HEXLOOM_VERSION},
                     {"chip", this_chip()},
                     {"settings", BenchJson::object()},
                     {"model", nullptr}};
    for (const OptionRow& row : option_table()) {
        for (const char* prefix : option_prefixes) {
            const std::string variable = text("{}{}", prefix, row.name);
            if (const char* value = std::getenv(variable.c_str())) {
                report["settings"][variable] =
                    std::strpbrk(value, os::folder_separators) != nullptr ? "a path" : value;
            }
        }
    }
    std::vector<Contender> contenders{{"", "none"}};
    for (const std::string& target : targets) {
        report["targets"].push_back(measure_target(target, options, contenders));
    }
    const bool has_npu = std::ranges::count(contenders, "hexagon", &Contender::target) > 0;
    report["profile"] = measure_device(options, has_npu);
    if (has_npu && options.targets.empty() && options.devices.empty()) {
        contenders.push_back({"auto", "HTP0"});
    }
    bool faulty = has_fault(report["targets"]);
    if (request.model.empty()) {
        report["recommendation"] = recommend_on_kernels(report["targets"]);
    } else {
        const Result<BenchJson> model = compare_on_model(request, contenders);
        if (!model) {
            return Error{printable(model.error().message)};
        }
        report["model"] = *model;
        report["recommendation"] = recommend_on_model(*model);
        faulty = faulty || has_fault((*model)["contenders"]);
    }
    report["warnings"] = bench_warnings;
    if (request.json) {
        drop_folders(report);
        std::cout << report.dump(2, ' ', false, BenchJson::error_handler_t::replace) << '\n';
    } else {
        std::cout << bench_as_text(report);
    }
    return faulty ? 1 : 0;
}

} // namespace hexloom::tools
