// The table of options. To add one: a member of Options, a row here, and a row in docs/options.md.

#include <algorithm>
#include <regex>
#include <utility>

#include "host/kernels/kernel.h"
#include "host/options/options.h"
#include "host/options/values.h"
#include "os/environment.h"
#include "os/path.h"

namespace hexloom {
namespace {

using values::items;
using values::lower_case;
using values::number;

template <auto Member> void assign(Options& options, uint64_t value) {
    options.*Member = static_cast<std::remove_cvref_t<decltype(options.*Member)>>(value);
}

template <auto Member, uint64_t Least, uint64_t Most>
bool parse_number(const std::string& value, Options& options) {
    const std::optional<uint64_t> parsed = number(value);
    assign<Member>(options, parsed.value_or(0));
    return parsed && *parsed >= Least && *parsed <= Most;
}

/// From 0, which is "no", to Top, which is "yes". A higher number means Top.
template <auto Member, uint64_t Top> bool parse_level(const std::string& value, Options& options) {
    const std::optional<uint64_t> parsed = values::level(value, Top);
    assign<Member>(options, std::min(parsed.value_or(0), Top));
    return parsed.has_value();
}

template <auto Member> constexpr auto parse_switch = parse_level<Member, 1>;

/// "Yes" is the default. So is a number above `Top`, unless that is within the default's accuracy.
template <auto Member, Ceiling Top = Ceiling::Matrix>
bool parse_ceiling(const std::string& value, Options& options) {
    constexpr auto usual = static_cast<uint64_t>(Ceiling::Matrix);
    constexpr auto top = static_cast<uint64_t>(Top);
    const std::optional<uint64_t> parsed = values::level(value, usual);
    const uint64_t level = parsed.value_or(0);
    assign<Member>(options, level <= top ? level : Top == Ceiling::Integers ? usual : top);
    return parsed.has_value();
}

/// A word for no leaves `path` as it is by default, and one for yes makes it `usual`.
bool read_path(const std::string& value, const std::string& usual, std::string& path) {
    const uint64_t level = values::level(value).value_or(UINT64_MAX);
    const std::optional<std::string> found = values::path(level == 1 ? usual : value);
    path = level == 0 ? path : found.value_or("");
    return found.has_value();
}

bool parse_trace(const std::string& value, Options& options) {
    return read_path(value, "hexloom-trace.json", options.trace);
}

bool parse_vendor_folder(const std::string& value, Options& options) {
    return read_path(value, Options().vendor_folder, options.vendor_folder);
}

bool parse_cache_folder(const std::string& value, Options& options) {
    return read_path(value, cache_folder("hexloom-weights"), options.weight_cache);
}

bool parse_profile_folder(const std::string& value, Options& options) {
    const std::string usual = std::exchange(options.profile_folder, "");
    return (usual.empty() && values::level(value)) ||
           read_path(value, usual, options.profile_folder);
}

bool parse_preference(const std::string& value, Options& options) {
    options.prefers_battery = lower_case(value) == "battery";
    return options.prefers_battery || lower_case(value) == "speed";
}

/// Any 32 bits, or a word for no (0) or yes (1).
template <auto Member> bool parse_bits(const std::string& value, Options& options) {
    return parse_number<Member, 0, UINT32_MAX>(value, options) ||
           parse_switch<Member>(value, options);
}

template <auto Member, uint64_t Least, uint64_t Most>
bool parse_size(const std::string& value, Options& options) {
    const std::optional<uint64_t> bytes = values::size(value);
    options.*Member = bytes.value_or(0);
    return bytes && (*bytes == 0 || (*bytes >= Least && *bytes <= Most));
}

bool parse_targets(const std::string& value, Options& options) {
    options.targets =
        lower_case(value) == "auto" ? std::vector<std::string>{} : items(lower_case(value));
    return std::ranges::all_of(options.targets, [&](const std::string& target) {
        return values::is_one_of(target, {"cpu", "checked", "hexagon", "emulator"}) &&
               std::ranges::count(options.targets, target) == 1;
    });
}

bool parse_isa(const std::string& value, Options& options) {
    options.isa = lower_case(value);
    return values::is_one_of(options.isa,
                             {"avx2", "avxvnni", "avx512", "avx512vnni", "dotprod", "i8mm"});
}

bool parse_cores(const std::string& value, Options& options) {
    options.cores = values::ranges(value, 1024).value_or(std::vector<uint32_t>{});
    return !options.cores.empty();
}

bool parse_filter(const std::string& value, Options& options) {
    // libstdc++ overflows on a long count or back-reference, and no op's name has such a number.
    const auto is_digit = [](char c, int) { return c >= '0' && c <= '9'; };
    if (std::search_n(value.begin(), value.end(), 7, 0, is_digit) != value.end()) {
        return false;
    }
    try {
        const std::regex pattern(value, std::regex::icase | std::regex::nosubs);
        options.op_filter = [pattern](const char* name) { return std::regex_match(name, pattern); };
        return true;
    } catch (const std::regex_error&) {
        return false;
    }
}

bool parse_devices(const std::string& value, Options& options) {
    options.devices = parse_device_list(value).value_or(std::vector<DeviceSpec>{});
    return !options.devices.empty();
}

/// In seconds, perhaps with a fraction.
bool parse_timeout(const std::string& value, Options& options) {
    const double seconds = values::real(value).value_or(0);
    const bool allowed = seconds >= 0.001 && seconds <= 86400;
    options.timeout_ms = allowed ? static_cast<uint32_t>(seconds * 1000) : 0;
    return allowed;
}

/// The in-tree backend takes a level, or eight hardware events to count.
bool parse_profile(const std::string& value, Options& options) {
    constexpr uint64_t last_event = 0x3FF;
    std::vector<uint32_t> events;
    for (const std::string& item : items(value)) {
        events.push_back(std::min(number(item).value_or(UINT32_MAX), last_event + 1));
    }
    const bool is_list = events.size() == 8 && std::ranges::max(events) <= last_event;
    const uint64_t level = is_list ? 2 : values::level(value).value_or(UINT64_MAX);
    options.profile = level > 0;
    if (level == 2) {
        // Without a list, those that the in-tree backend counts.
        options.hardware_events =
            is_list ? events
                    : std::vector<uint32_t>{0x3, 0x111, 0x100, 0x105, 0x240, 0x256, 0x7D, 0x8C};
    }
    options.traced_events = level == 3 ? 16384 : 0;
    return level != UINT64_MAX;
}

/// 0 leaves it to PROFILE.
bool parse_traced_events(const std::string& value, Options& options) {
    constexpr uint64_t most = 1 << 20;
    const std::optional<uint64_t> count = number(value);
    options.traced_events = count.value_or(0) > 0 ? std::min(*count, most) : options.traced_events;
    return count.has_value();
}

/// For compute buffers, weights, and all together. ggml asks for one limit for the first two.
bool parse_buffer_sizes(const std::string& value, Options& options) {
    const std::vector<std::string> sizes = items(value);
    for (size_t i = 0; i < sizes.size(); ++i) {
        const std::optional<uint64_t> bytes = sizes[i].empty() ? 0 : values::size(sizes[i]);
        if (!bytes || (*bytes != 0 && *bytes < 1U << 20)) {
            return false;
        }
        uint64_t& limit = i < 2 ? options.max_buffer_bytes : options.total_buffer_bytes;
        limit = limit == 0 || (*bytes != 0 && *bytes < limit) ? *bytes : limit;
    }
    return sizes.size() <= 3;
}

bool parse_version(const std::string& value, Options& options) {
    return parse_number<&Options::version, 68, 99>(
        value.substr(lower_case(value).starts_with('v') ? 1 : 0), options);
}

bool parse_power_mode(const std::string& value, Options& options) {
    const std::pair<std::string_view, uint32_t> votes[] = {{"low_power_saver", 300},
                                                           {"power_saver", 500},
                                                           {"high_power_saver", 700},
                                                           {"low_balanced", 900},
                                                           {"balanced", 1100},
                                                           {"sustained_high_performance", 1300},
                                                           {"high_performance", 1500},
                                                           {"burst", options.clock_vote},
                                                           {"default", options.clock_vote}};
    for (const auto& [name, mips] : votes) {
        if (name == lower_case(value)) {
            options.highest_clocks = mips == options.clock_vote;
            options.clock_vote = mips;
            return true;
        }
    }
    return false;
}

constexpr uint64_t kibi = 1024;
constexpr uint64_t mebi = kibi * kibi;
constexpr const char* yes_or_no = "1 or 0, on or off, yes or no, true or false";
constexpr const char* paths = "on, off or a path, in which a leading ~user or $NAME must exist";
constexpr const char* ceilings =
    "0 (leave it to the CPU), 1 (vector kernels) or 2 and up (matrix unit too)";

constexpr const char* device_lists =
    "a count from 1 to 16, sessions (HTP0:0,HTP0:1) or groups of cores (HTP0[0-1:0],HTP1[0-1:1]), "
    "with no name or session twice";

bool parse_kernels(const std::string& value, Options& options) {
    for (const std::string& item : values::items(values::lower_case(value))) {
        const bool off = item.starts_with('-');
        const auto kernel = std::ranges::find(kernels(), item.substr(off ? 1 : 0), &Kernel::name);
        if (kernel == kernels().end()) {
            return false;
        }
        (off ? options.kernels_off : options.preferred_kernels).set(kernel->number());
    }
    return true;
}

constexpr OptionRow rows[] = {
    {"TARGET", "auto, or a list of cpu, checked, hexagon and emulator, each at most once",
     parse_targets},
    {"PREFER", "speed or battery", parse_preference},
    {"PROFILE_DIR", paths, parse_profile_folder},
    {"NDEV", device_lists, parse_devices},
    {"DEVICES", device_lists, parse_devices}, // read later, so it wins
    {"ISA", "avx2, avxvnni, avx512, avx512vnni, dotprod or i8mm", parse_isa},
    {"READ_STREAMS", "0, 1 or 2", parse_number<&Options::read_streams, 0, 2>},
    {"CPUS", "a list of cores from 0 to 1023, such as 0,4-7", parse_cores},
    {"PLACEMENT", yes_or_no, parse_switch<&Options::places_workers>},
    {"VERBOSE", yes_or_no, parse_switch<&Options::verbose>},
    {"PROFILE", "0 to 3, or a list of eight hardware events up to 0x3FF", parse_profile},
    {"OPTRACE", "a number of events", parse_traced_events},
    {"VERIFY", yes_or_no, parse_switch<&Options::verify>},
    {"TRACE", paths, parse_trace},
    {"OPFILTER", "a regular expression, with no number of over six digits", parse_filter},
    {"OPFUSION", "0, 1 or a sum of fusion bits", parse_bits<&Options::fusions>},
    {"OPBATCH", "1 to 65536", parse_number<&Options::batch_ops, 1, 65536>},
    {"OPQUEUE", "1 to 1024", parse_number<&Options::queue_depth, 1, 1024>},
    {"OPPOLL", "0 (sleep) or more (poll)", parse_bits<&Options::poll>},
    {"MBUF", "up to three sizes, each 0 or at least 1M, such as 512M,1G,0", parse_buffer_sizes},
    {"ARCH", "v68 to v99", parse_version},
    {"FASTRPC_DIR", paths, parse_vendor_folder},
    {"QFLOAT", yes_or_no, parse_switch<&Options::qfloat>},
    {"DMA", yes_or_no, parse_switch<&Options::dma>},
    {"DMA_BYPASS", yes_or_no, parse_switch<&Options::dma_bypass>},
    {"HMX_INT8", yes_or_no, parse_switch<&Options::matrix_int8>},
    {"DMA64", yes_or_no, parse_switch<&Options::wide_addresses>},
    {"POWER_MODE",
     "low_power_saver, power_saver, high_power_saver, low_balanced, balanced, "
     "sustained_high_performance, high_performance, burst or default",
     parse_power_mode},
    {"NHVX", "0 to 256", parse_number<&Options::workers, 0, max_workers>},
    {"NHMX", yes_or_no, parse_switch<&Options::matrix_unit>},
    {"VTCM_SIZE", "0, or a size from 64K to 256M",
     parse_size<&Options::scratch_bytes, 64 * kibi, 256 * mebi>},
    {"VMEM", "0, or a size from 1M to 1024G",
     parse_size<&Options::address_window, mebi, mebi * mebi>},
    {"HOSTBUF", yes_or_no, parse_switch<&Options::host_buffers>},
    {"RT_REPACK", yes_or_no, parse_switch<&Options::tile_at_first_use>},
    {"WEIGHT_CACHE", paths, parse_cache_folder},
    {"WEIGHT_CACHE_SIZE", "0, or a size such as 20G",
     parse_size<&Options::weight_cache_bytes, 0, UINT64_MAX>},
    {"WEIGHT_CACHE_SHARED", yes_or_no, parse_switch<&Options::shares_weight_cache>},
    {"HOST_EXPERTS", yes_or_no, parse_switch<&Options::host_experts>},
    {"MM_SELECT", ceilings, parse_ceiling<&Options::matmul, Ceiling::Integers>},
    {"FA_SELECT", ceilings, parse_ceiling<&Options::attention, Ceiling::SomeIntegers>},
    {"GDN_SELECT", ceilings, parse_ceiling<&Options::delta_net>},
    {"SSM_SELECT", ceilings, parse_ceiling<&Options::scan>},
    {"LI_SELECT", ceilings, parse_ceiling<&Options::indexer>},
    {"AR_SELECT", "0 (by copies), 1 (plain) or 2 (fused)", parse_level<&Options::all_reduce, 2>},
    {"AR_SCATTER", yes_or_no, parse_switch<&Options::shard_all_reduce>},
    {"BATCH_INVARIANT", yes_or_no, parse_switch<&Options::batch_invariant>},
    {"KERNELS", "a list of names from `hexloom kernels`, each perhaps after a minus",
     parse_kernels},
    {"FA_SPLIT", yes_or_no, parse_switch<&Options::split_attention>},
    {"TIMEOUT", "0.001 to 86400 seconds", parse_timeout},
};

constexpr IgnoredOption ignored[] = {
    {"ETM", "Hexloom does not drive the hardware's trace unit"},
    {"OPLOWER", "Hexloom never lowers F32 values to F16"},
    {"FA_HEAD_SPLIT", "it is now called FA_SPLIT"},
};

} // namespace

std::string cache_folder(const std::string& name) {
    const char* caches = os::environment("XDG_CACHE_HOME");
    const bool is_set = caches != nullptr && os::path_from(caches).is_absolute();
    return text("{}/{}", is_set ? caches : "~/.cache", name);
}

std::span<const OptionRow> option_table() { return rows; }

std::span<const IgnoredOption> ignored_options() { return ignored; }

} // namespace hexloom
