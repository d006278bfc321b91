#pragma once

#include <map>
#include <optional>

#include <nlohmann/json.hpp>

#include "adapter/version.h"
#include "host/runtime/stream.h"
#include "planning_device.h"

namespace hexloom::tools {

using Json = nlohmann::ordered_json;

/// Entries in the order in which they first came, each with a count of those like it.
class Tally {
public:
    void add(const std::string& likeness, Json entry);
    [[nodiscard]] const Json& entries() const { return entries_; }

private:
    std::map<std::string, size_t> positions_;
    Json entries_ = Json::array();
};

/// Gathers the plans of one graph's slices into the answer of `hexloom explain --json`.
class Recorder {
public:
    /// Any slice shows what the whole graph leaves to the CPU.
    Recorder(const ggml_cgraph& slice, const SharedDevice& device);

    void add(const Plan& plan);
    void fail(const std::string& reason) { failure_ = failure_.empty() ? reason : failure_; }

    /// `buffer_bytes` is the size of all the device's buffers together.
    [[nodiscard]] Json answer(uint64_t buffer_bytes, const SwapCounter& counter) const;

private:
    [[nodiscard]] Json modelled(uint64_t swaps) const;

    Tally ops_, fired_, turned_down_, left_to_cpu_;
    std::map<std::string, uint64_t> totals_;
    uint64_t arena_bytes_ = 0;
    Machine machine_; ///< of two engines, the one that has most of the work
    uint64_t most_multiply_adds_ = 0;
    // Modelled, for an NPU.
    double seconds_ = 0;
    double seconds_with_quick_loads_ = 0;
    double roof_seconds_ = 0;
    std::optional<Forecast> forecast_; ///< of all slices together
    double chosen_seconds_ = 0;
    std::string failure_;
};

} // namespace hexloom::tools
