#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "diagnostics/result.h"
#include "host/machine/machine.h"
#include "host/options/device_list.h"

namespace hexloom {

enum class AllReduceMode : uint8_t { Copies, Plain, Fused };

/// Finds the models that the host program has loaded.
using ModelNames = std::vector<std::string>();

struct Options {
    std::vector<std::string> targets; ///< empty: auto
    std::string isa;                  ///< empty: the best that the processor has
    uint32_t read_streams = 0;        ///< 0: what suits the processor
    std::vector<uint32_t> cores;      ///< empty: all that the process may use
    bool places_workers = true;       ///< by physical core and NUMA node, and weights with them
    std::string profile_folder;       ///< empty for none
    bool prefers_battery = false;
    bool verbose = false;
    bool profile = false;
    bool verify = false;
    std::string trace;                 ///< a file; empty for none
    ModelNames* model_names = nullptr; ///< for the trace; the adapter sets it
    /// Whether an op of this name is to be refused; empty if none is.
    std::function<bool(const char* name)> op_filter;
    uint32_t fusions = 1;
    uint32_t batch_ops = 2048;
    uint32_t workers = 0;        ///< 0: the device's own, or the host program's thread count
    uint64_t scratch_bytes = 0;  ///< 0: ask the device
    uint64_t address_window = 0; ///< 0: ask the device
    bool host_buffers = true;
    bool tile_at_first_use = true;
    std::string weight_cache;         ///< a folder; empty for none
    uint64_t weight_cache_bytes = 0;  ///< 0: half of the room that the disk has for it
    bool shares_weight_cache = false; ///< with other users
    bool host_experts = false; ///< host devices take only the experts that stay in host memory
    std::optional<bool> matrix_unit; ///< unset: the device's own choice
    Ceiling matmul = Ceiling::Matrix;
    Ceiling attention = Ceiling::Matrix;
    Ceiling delta_net = Ceiling::Matrix;
    Ceiling scan = Ceiling::Matrix;
    Ceiling indexer = Ceiling::Matrix;
    std::vector<DeviceSpec> devices; ///< empty: one for each target
    AllReduceMode all_reduce = AllReduceMode::Fused;
    bool shard_all_reduce = true;
    bool batch_invariant = false;
    bool split_attention = true;
    KernelSet kernels_off;
    KernelSet preferred_kernels;
    uint32_t timeout_ms = 0; ///< 0: the target's own

    // For NPUs.
    uint32_t queue_depth = 64;
    bool poll = false;
    uint64_t max_buffer_bytes = 0;   ///< 0: what suits the address window
    uint64_t total_buffer_bytes = 0; ///< 0: the system's memory
    uint32_t version = 0;            ///< of Hexagon; 0: ask the device
    bool wide_addresses = false;
    uint32_t clock_vote = 3000; ///< MIPS for each thread; above any chip's clock
    bool highest_clocks = true; ///< of the core, the bus and the matrix unit
    std::string vendor_folder = "/vendor/lib64";
    std::vector<uint32_t> hardware_events; ///< to count for each op; none, or eight
    uint32_t traced_events = 0;            ///< of each worker in each batch
    // The NPU's optional paths, with `matrix_unit`. Unset: on, where the chip has it.
    std::optional<bool> qfloat;
    std::optional<bool> dma;
    std::optional<bool> dma_bypass;
    std::optional<bool> matrix_int8;

    [[nodiscard]] uint32_t device_timeout_ms(const std::string& target) const;
    /// Shorter than the time-out, so that a device that only waits is not taken for dead.
    [[nodiscard]] uint32_t fence_timeout_ms(const std::string& target) const;

    /// A device's own Machine, with what the user has overridden.
    [[nodiscard]] Machine applied_to(Machine machine) const;
};

/// A place among the user's caches, as an option would give it.
std::string cache_folder(const std::string& name);

struct OptionRow {
    const char* name;
    const char* allowed;
    /// False if the value is not allowed.
    bool (*parse)(const std::string& value, Options& options);
};

std::span<const OptionRow> option_table();

/// An option of ggml's in-tree Hexagon backend that means nothing here.
struct IgnoredOption {
    const char* name;
    const char* reason;
};

std::span<const IgnoredOption> ignored_options();

/// Gives a variable's value, or null.
using Environment = std::function<const char*(const char* name)>;

/// In the order in which they are tried.
inline constexpr const char* option_prefixes[] = {"HEXLOOM_", "GGML_HEXAGON_"};

/// Reads each option under either prefix. Logs those that do not apply.
Result<Options> read_options(const Environment& environment);

/// The same from this process's environment, with warnings for misspelt names.
Result<Options> read_options();

/// Logs each of these variables that is meant for Hexloom and means nothing to it.
void warn_of_misspellings(std::span<const std::string> names);

/// HEXLOOM_REQUIRE, which is read first because it decides what a bad option leads to.
bool is_device_required(const Environment& environment);

} // namespace hexloom
