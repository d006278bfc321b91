#pragma once

// A profile is what one device has measured of itself, and what its self-test has found. It is
// stored, so that choices, and with them results, repeat from run to run. docs/engines.md has the
// format.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "diagnostics/result.h"
#include "host/machine/costs.h"
#include "host/machine/engine_costs.h"
#include "host/machine/machine.h"

namespace hexloom {

/// What has failed the self-test. These are names, which outlast the tables' numbers.
struct Verdicts {
    std::vector<std::string> failed_paths;
    std::vector<std::string> failed_kernels;

    /// Those of the kernels that this release has.
    [[nodiscard]] KernelSet kernel_set() const;
    bool operator==(const Verdicts&) const = default;
};

/// A stored profile is used only where all of this is the same.
struct ProfileKey {
    std::string hexloom; ///< the version
    std::string chip;
    std::string firmware; ///< a hash
    std::string settings; ///< a hash of the options that change what is measured

    bool operator==(const ProfileKey&) const = default;
};

struct NpuProfile {
    Costs costs; ///< the table's row, with what was measured in its place
    NpuTrials trials;
    // What the session was granted.
    uint32_t workers = 1;
    uint32_t scratch_bytes = 0;
    bool hmx_halves = false;
    bool hmx_bytes = false;
    Verdicts verdicts;

    /// It points to `costs`.
    [[nodiscard]] Machine machine() const;
    [[nodiscard]] bool has_units_of(const Machine& other) const;
};

struct DeviceProfile {
    ProfileKey key;
    bool under_load =
        false; ///< other programs took the cores, so the speeds must be measured again
    HostCosts host;
    uint32_t host_vector_bytes = 0;
    bool host_has_amx = false;
    std::optional<NpuProfile> npu;

    [[nodiscard]] Machine host_machine() const;
};

/// Far more than a report of `hexloom bench` has.
inline constexpr size_t max_profile_bytes = 1 << 20;

/// A JSON object whose one member is "profile".
std::string profile_as_json(const DeviceProfile& profile);

/// Takes any object with that member, in UTF-8 or UTF-16. An Error continues "the profile ...".
Result<DeviceProfile> parse_profile(std::string_view bytes);

} // namespace hexloom
