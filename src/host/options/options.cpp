#include "host/options/options.h"

#include "diagnostics/log.h"
#include "host/options/values.h"
#include "os/environment.h"

namespace hexloom {
namespace {

constexpr size_t max_value_length = 1024;

struct Setting {
    std::string variable;
    std::string value; ///< trimmed
};

/// An empty value counts as none.
std::optional<Setting> find_setting(const Environment& environment, const char* option) {
    for (const char* prefix : option_prefixes) {
        const std::string variable = text("{}{}", prefix, option);
        const char* value = environment(variable.c_str());
        if (Setting found{variable, values::trimmed(value != nullptr ? value : "")};
            !found.value.empty()) {
            return found;
        }
    }
    return std::nullopt;
}

} // namespace

uint32_t Options::device_timeout_ms(const std::string& target) const {
    const uint32_t usual = target == "hexagon" ? 30000 : 600000;
    return timeout_ms != 0 ? timeout_ms : usual;
}

uint32_t Options::fence_timeout_ms(const std::string& target) const {
    const uint32_t whole = device_timeout_ms(target);
    return whole - whole / 4;
}

Machine Options::applied_to(Machine machine) const {
    machine.workers = workers != 0 ? workers : machine.workers;
    machine.scratch_bytes = scratch_bytes != 0 ? scratch_bytes : machine.scratch_bytes;
    machine.address_window = address_window != 0 ? address_window : machine.address_window;
    const bool hmx = matrix_unit.value_or(true) && !batch_invariant;
    machine.hmx_halves = machine.hmx_halves && hmx;
    machine.hmx_bytes = machine.hmx_bytes && hmx && matrix_int8.value_or(true);
    machine.switched_off |= kernels_off;
    machine.preferred = preferred_kernels;
    machine.matmul = matmul;
    machine.attention = attention;
    machine.batch_invariant = batch_invariant;
    machine.delta_net = delta_net;
    machine.scan = scan;
    machine.indexer = indexer;
    machine.split_attention = split_attention;
    return machine;
}

Result<Options> read_options(const Environment& environment) {
    Options options;
    options.profile_folder = values::path(cache_folder("hexloom/profiles")).value_or("");
    for (const OptionRow& row : option_table()) {
        const std::optional<Setting> setting = find_setting(environment, row.name);
        if (setting && setting->value.size() > max_value_length) {
            return error("{} is longer than {} characters", setting->variable, max_value_length);
        }
        if (setting && !row.parse(setting->value, options)) {
            return error("{}='{}' is not allowed; it takes {}", setting->variable,
                         values::printable(setting->value), row.allowed);
        }
    }
    for (const IgnoredOption& option : ignored_options()) {
        if (const std::optional<Setting> setting = find_setting(environment, option.name)) {
            log(LogLevel::Warning, "{} does not apply: {}", setting->variable, option.reason);
        }
    }
    if (options.matmul == Ceiling::Integers && options.matrix_int8.value_or(true)) {
        log(LogLevel::Warning,
            "{}=4 lets an NPU multiply prompts in int8, which is far less accurate than the "
            "default and spoils some models",
            find_setting(environment, "MM_SELECT")->variable);
    }
    return options;
}

Result<Options> read_options() {
    warn_of_misspellings(os::environment_names());
    return read_options(os::environment);
}

bool is_device_required(const Environment& environment) {
    const char* given = environment("HEXLOOM_REQUIRE");
    const std::string value = values::trimmed(given != nullptr ? given : "");
    const std::optional<uint64_t> level = value.empty() ? 0 : values::level(value);
    if (!level) {
        log(LogLevel::Warning, "HEXLOOM_REQUIRE='{}' is neither yes nor no; it is taken as no",
            values::printable(value.substr(0, max_value_length)));
    }
    return level.value_or(0) != 0;
}

} // namespace hexloom
