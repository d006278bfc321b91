#include <algorithm>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <sstream>

#include <nlohmann/json.hpp>

#include "chips.h"
#include "commands.h"
#include "format.h"
#include "host/machine/costs.h"
#include "host/options/values.h"
#include "host/profile/device_profile.h"
#include "planner/protocol.h"
#include "programs.h"

namespace hexloom::tools {
namespace {

using Json = nlohmann::ordered_json;

std::optional<std::string> marked_line(const std::string& output, std::string_view mark) {
    const size_t at = output.find(mark);
    if (at == std::string::npos) {
        return std::nullopt;
    }
    const size_t start = at + mark.size();
    return output.substr(start, output.find('\n', start) - start);
}

Result<Json> ask_planner(const ExplainRequest& request, const std::string& profile) {
    const std::filesystem::path planner = HEXLOOM_TRY(find_module("libhexloom-planner.so"));
    auto command = HEXLOOM_TRY(llama_bench_command(request.llama_bench, request.model));
    const std::string tokens = std::to_string(request.tokens);
    // A cache is filled by planning batches too, so those had better be few.
    const bool fills_cache = std::ranges::any_of(
        request.more, [](const std::string& word) { return word == "-d" || word == "--n-depth"; });
    const std::string batch = fills_cache && request.tokens < 512 ? "512" : tokens;
    const char* device = request.machine == "host" ? "LOOM0" : "HTP0";
    command.insert(command.end(), {"-p", tokens, "-b", batch, "-ub", batch, "-n", "0", "-r", "1",
                                   "--no-warmup", "-v", "-dev", device});
    command.insert(command.end(), request.more.begin(), request.more.end());
    Settings settings = {{"GGML_BACKEND_PATH", planner.string()},
                         {model_variable, request.model},
                         {machine_variable, request.machine},
                         {profile_variable, profile}};
    if (const Result<std::filesystem::path> module =
            find_module("preload/libhexloom-no-weights.so")) {
        preload(*module, settings);
    }
    if (!request.vtcm.empty()) {
        settings["HEXLOOM_VTCM_SIZE"] = request.vtcm;
    }
    const Finished run = HEXLOOM_TRY(run_to_end(command, settings));
    if (const std::optional<std::string> refusal = marked_line(run.output, refusal_mark)) {
        return Error{*refusal};
    }
    if (const std::optional<std::string> answer = marked_line(run.output, answer_mark)) {
        return Json::parse(*answer);
    }
    const std::string complaints = printable(error_lines_of(run.output));
    return error("llama-bench gave no plan for '{}'.{}", request.model,
                 complaints.empty() ? " It ran no graph on Hexloom's device." : complaints);
}

/// "host", or the name of a row of costs, such as "v75".
Result<std::string> machine_named(const std::string& name) {
    if (const Chip* chip = find_chip(name)) {
        return std::string(chip->machine);
    }
    const std::string given = values::trimmed(name);
    std::string known = "host";
    for (const Costs& row : cost_table::rows) {
        const std::string version = row.name;
        if (given == version || given == version.substr(1)) {
            return version;
        }
        known += ", " + version;
    }
    if (given == "host") {
        return given;
    }
    return error("there is no machine '{}'; there are {}, and the chips {}", printable(name), known,
                 known_chips());
}

Result<DeviceProfile> read_profile(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    std::string bytes(max_profile_bytes + 1, 0);
    if (file.peek(); file.fail()) {
        return error("cannot read '{}': {}", path, std::strerror(errno));
    }
    bytes.resize(file.read(bytes.data(), std::ssize(bytes)).gcount());
    return parse_profile(bytes).reworded("the profile '{}' {}", path);
}

/// Which engine takes a batch of 1, 2, 4 and so on to 512 tokens, and the speeds that are expected.
Result<Json> engines_by_batch(ExplainRequest request, const std::string& profile) {
    Json rows = Json::array();
    for (request.tokens = 1; request.tokens <= 512; request.tokens *= 2) {
        const Json plan = HEXLOOM_TRY(ask_planner(request, profile));
        const auto speed = [&](const char* name) {
            const Json& forecast = plan["forecast"];
            return forecast.is_null() || forecast[name].is_null()
                       ? Json()
                       : Json(request.tokens / forecast[name].get<double>());
        };
        rows.push_back({{"tokens", request.tokens},
                        {"engine", plan["engine"]},
                        {"npu_tokens_per_second", speed("npu_seconds")},
                        {"host_tokens_per_second", speed("host_seconds")}});
    }
    return rows;
}

std::string words(const Json& value) { return value.get<std::string>(); }

/// Whether an op is refused because one of its tensors cannot be on the device.
bool has_oversized_tensor(const Json& plan) {
    const Json& nodes = plan["left_to_cpu"];
    return std::any_of(nodes.begin(), nodes.end(), [](const Json& node) {
        return words(node["reason"]).find("bytes is larger than") != std::string::npos;
    });
}

std::string verdict_on(const Json& plan) {
    const Json& machine = plan["machine"];
    const std::string where = machine["chip"].is_null()
                                  ? words(machine["name"])
                                  : text("{} ({})", words(machine["chip"]), words(machine["name"]));
    if (!plan["failure"].is_null()) {
        return text("The model does not run on {}: {}", where, words(plan["failure"]));
    }
    std::string verdict =
        has_oversized_tensor(plan) ? text("The model does not fit {}: a tensor is too large for "
                                          "the device. A smaller batch may fit.",
                                          where)
        : plan["memory"]["fits"]   ? text("The model fits {}.", where)
                                 : text("The model does not fit the address window of {}. It runs, "
                                        "with {} swaps of buffers for each batch of tokens.",
                                        where, plan["memory"]["swaps"].get<uint64_t>());
    std::map<std::string, uint64_t> counts;
    for (const Json& node : plan["left_to_cpu"]) {
        counts[words(node["op"])] += node["count"].get<uint64_t>();
    }
    const std::string left =
        joined(counts, ", ", [](const auto& op) { return text("{} x {}", op.second, op.first); });
    verdict += text("\nLeft to the CPU: {}.", left.empty() ? "nothing" : left);
    if (const Json& speed = plan["modelled_tokens_per_second"]; !speed.is_null()) {
        verdict += text("\nModelled, not measured: {:.1f} tokens a second {}.", speed.get<double>(),
                        plan["forecast"].is_null() ? "for the NPU's part"
                        : plan["engine"] == "npu"  ? "on the NPU"
                                                   : "on the host");
    }
    return verdict;
}

void write_summary(std::ostream& out, const Json& plan) {
    const Json& machine = plan["machine"];
    const Json& totals = plan["totals"];
    const Json& memory = plan["memory"];
    out << "Machine  " << (plan["engine"] == "npu" ? words(machine["name"]) : "host") << ": "
        << machine["workers"] << " workers, each with " << machine["vector_bytes"]
        << "-byte vectors and " << size_in_words(machine["worker_scratch_bytes"]) << " of scratch"
        << (machine["dma"] ? ", DMA" : "") << (machine["matrix_unit"] ? ", a matrix unit" : "")
        << "\nTokens   " << plan["tokens"] << "\nFusion   " << totals["nodes"]
        << " ggml ops become " << totals["ops"] << "\nSchedule stages: " << totals["stages"]
        << ", batches: " << totals["batches"] << ", slices of the graph: " << totals["slices"]
        << "\nWork     " << size_in_words(totals["bytes_moved"]) << " moved, "
        << fixed(totals["multiply_adds"].get<double>() / 1e9, 2) << " G multiply-adds"
        << "\nMemory   " << size_in_words(memory["buffer_bytes"]) << " of buffers and "
        << size_in_words(memory["arena_bytes"]) << " of arena";
    if (!memory["address_window"].is_null()) {
        out << (memory["fits"] ? " fit" : " do not fit") << " the address window of "
            << size_in_words(memory["address_window"]);
    }
    if (!plan["failure"].is_null()) {
        out << "\nFAILS    " << words(plan["failure"]);
    } else if (!memory["fits"]) {
        out << ", so they take turns, with " << memory["swaps"] << " swaps";
    }
    out << '\n';
}

void write_modelled(std::ostream& out, const Json& plan) {
    const Json& modelled = plan["modelled"];
    if (modelled.is_null() || plan.contains("engines")) {
        return;
    }
    const double tokens = plan["tokens"];
    const double seconds = modelled["seconds"];
    out << text(
        "Modelled {:.1f} tokens a second, {:.0f}% of the roof; {:.1f} if a scalar load from "
        "VTCM takes 10 cycles, not 40.\n         That is the NPU's time alone, from others' "
        "published costs. It was not measured.\n",
        tokens / seconds, 100 * modelled["roof_seconds"].get<double>() / seconds,
        tokens / modelled["seconds_at_10_cycles"].get<double>());
}

void write_engines(std::ostream& out, const Json& rows) {
    const auto speed = [](const Json& value) {
        return value.is_null() ? "-" : fixed(value.get<double>(), 1);
    };
    out << "\nEngines, with the tokens a second that the profile leads one to expect\n"
        << text("{:>7}{:>11}{:>11}  goes to\n", "batch", "NPU", "host");
    for (const Json& row : rows) {
        out << text("{:>7}{:>11}{:>11}  the {}\n", row["tokens"].get<uint32_t>(),
                    speed(row["npu_tokens_per_second"]), speed(row["host_tokens_per_second"]),
                    row["engine"] == "npu" ? "NPU" : "host");
    }
}

std::string modelled_op(const Json& modelled) {
    return modelled.is_null()
               ? ""
               : text("\n          modelled {}{:.1f} us, bound by {}, {:.0f}% of its roof",
                      modelled["fitted"] ? "" : "roughly ", modelled["seconds"].get<double>() * 1e6,
                      words(modelled["bound"]), 100 * modelled["share_of_roof"].get<double>());
}

template <class Describe>
void write_list(std::ostream& out, const char* title, const Json& list, const Describe& describe) {
    out << '\n' << title << (list.empty() ? ": none\n" : "\n");
    for (const Json& entry : list) {
        out << std::setw(5) << entry["count"].get<uint64_t>() << " x " << describe(entry) << '\n';
    }
}

std::string as_text(const Json& plan) {
    std::ostringstream out;
    out << "Verdict  ";
    for (const char c : words(plan["verdict"])) {
        out << c << (c == '\n' ? "         " : "");
    }
    out << "\n\n";
    write_summary(out, plan);
    write_modelled(out, plan);
    if (plan.contains("engines")) {
        write_engines(out, plan["engines"]);
    }
    write_list(out, "Ops, with those that repeat shown once", plan["ops"], [](const Json& op) {
        const char* next = "\n          ";
        return text("{} ({}){}{}{}{}; {}; scratch {}{}; moves {}{}", words(op["op"]),
                    words(op["result"]), next, words(op["operands"]), next, words(op["kernel"]),
                    words(op["tiling"]), size_in_words(op["scratch_bytes"]),
                    op["spills"] ? ", SPILLED to memory" : "", size_in_words(op["bytes_moved"]),
                    modelled_op(op["modelled"]));
    });
    write_list(out, "Rules that fired", plan["rules_fired"],
               [](const Json& rule) { return words(rule["rule"]); });
    write_list(out, "Rules that nearly fired", plan["rules_turned_down"], [](const Json& rule) {
        return text("{} on {}: {}", words(rule["rule"]), words(rule["ops"]), words(rule["reason"]));
    });
    write_list(out, "Left to the CPU", plan["left_to_cpu"], [](const Json& node) {
        return text("{}{} ({})", node["refused"] ? "" : words(node["op"]) + ": ",
                    words(node["reason"]), words(node["result"]));
    });
    return printable(out.str());
}

} // namespace

ExitCode explain(const ExplainRequest& asked) {
    ExplainRequest request = asked;
    request.machine = HEXLOOM_TRY(machine_named(asked.machine));
    const Chip* chip = find_chip(asked.machine);
    std::string profile;
    if (!asked.profile.empty()) {
        const DeviceProfile read = HEXLOOM_TRY(read_profile(asked.profile));
        request.machine = read.npu ? read.npu->costs.name : "host";
        chip = find_chip(read.key.chip);
        profile = profile_as_json(read);
    }
    Json plan = HEXLOOM_TRY(ask_planner(request, profile));
    if (!profile.empty()) {
        plan["engines"] = HEXLOOM_TRY(engines_by_batch(request, profile));
    }
    plan["machine"]["name"] = request.machine;
    plan["machine"]["chip"] = chip != nullptr ? Json(chip->name) : Json();
    plan["tokens"] = request.tokens;
    const Json modelled = plan[plan["forecast"].is_null() ? "modelled" : "forecast"];
    plan["modelled_tokens_per_second"] =
        modelled.is_null() ? Json() : Json(request.tokens / modelled["seconds"].get<double>());
    plan["verdict"] = verdict_on(plan);
    std::cout << (request.json ? plan.dump(2) + '\n' : as_text(plan));
    return plan["failure"].is_null() ? 0 : 1;
}

} // namespace hexloom::tools
