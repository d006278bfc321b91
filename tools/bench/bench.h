#pragma once

// `hexloom bench`. Its parts add to one JSON report, from which the text is written too.

#include <functional>
#include <optional>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "host/runtime/device.h"

namespace hexloom::tools {

using BenchJson = nlohmann::ordered_json;

/// A line on standard error.
void show_progress(const std::string& step);

/// Gives the cores that other programs have taken of this process's since the meter was started, on
/// average, less what the system's coarse clock leaves in doubt. Nothing where the system does not
/// say, as on Android.
using LoadMeter = std::function<std::optional<double>()>;

/// Work of this process, and of children that have ended, is not counted; time that a hypervisor
/// takes is.
LoadMeter start_load_meter();

/// Notes in a part of the report what other programs took while so many threads were timed.
void add_load(BenchJson& part, std::optional<double> taken, int threads);

/// The rates of Hexloom's matmuls and the cost of a call, which any device has.
Result<BenchJson> measure_kernels(Device& device);

/// The constants of the cost model, beside the table's. For an NPU.
Result<BenchJson> measure_constants(Device& device);

struct Contender {
    std::string target;  ///< empty for the program's own CPU backend
    std::string devices; ///< for llama-bench's -dev
};

/// Runs the model on each contender in turns. The first is the reference for the logits.
Result<BenchJson> compare_on_model(const BenchRequest& request,
                                   const std::vector<Contender>& contenders);

} // namespace hexloom::tools
