#include <bit>
#include <cmath>

#include <nlohmann/json.hpp>

#include "host/profile/device_profile.h"

namespace hexloom {
namespace {

using Json = nlohmann::json;

constexpr uint32_t profile_version = 1;

/// Wide enough for an emulator, and so narrow that no estimate overflows.
constexpr double least_figure = 1e-9;
constexpr double largest_figure = 1e12;
constexpr uint32_t most_npu_workers = 16;

template <class Owner> struct Figure {
    const char* name;
    double Owner::* member;
};

constexpr Figure<HostCosts> host_figures[] = {
    {"gemv_rate", &HostCosts::gemv_rate},
    {"core_gemv_rate", &HostCosts::core_gemv_rate},
    {"gemm_rate", &HostCosts::gemm_rate},
    {"float_gemm_rate", &HostCosts::float_gemm_rate},
    {"stage_microseconds", &HostCosts::stage_microseconds}};

constexpr Figure<NpuTrials> npu_figures[] = {{"gemv_rate", &NpuTrials::gemv_rate},
                                             {"gemm_rate", &NpuTrials::gemm_rate},
                                             {"gemv_factor", &NpuTrials::gemv_factor},
                                             {"gemm_factor", &NpuTrials::gemm_factor}};

Json npu_as_json(const NpuProfile& npu) {
    Json json{{"machine", npu.costs.name},
              {"workers", npu.workers},
              {"scratch_bytes", npu.scratch_bytes},
              {"hmx_halves", npu.hmx_halves},
              {"hmx_bytes", npu.hmx_bytes},
              {"failed_paths", npu.verdicts.failed_paths},
              {"failed_kernels", npu.verdicts.failed_kernels},
              {"costs", Json::object()}};
    for (const auto& [name, member] : npu_figures) {
        json[name] = npu.trials.*member;
    }
    for (const auto& [name, member] : named_costs) {
        if (const Cost& cost = npu.costs.*member; cost.source == CostSource::Measured) {
            json["costs"][name] = cost.value;
        }
    }
    return json;
}

// These throw what is wrong with a member.

const Json& member_of(const Json& object, const char* name, bool (Json::*is_kind)() const) {
    const auto found = object.find(name);
    if (found == object.end() || !((*found).*is_kind)()) {
        throw std::runtime_error(text("'{}' is missing, or of the wrong type", name));
    }
    return *found;
}

double figure_of(const Json& object, const char* name, double least = least_figure,
                 double largest = largest_figure) {
    const auto value = member_of(object, name, &Json::is_number).get<double>();
    if (value < least || value > largest) {
        throw std::runtime_error(text("'{}' is not between {} and {}", name, least, largest));
    }
    return value;
}

/// Another program may have written 4 as 4.0.
uint32_t count_of(const Json& object, const char* name, uint32_t least, uint32_t largest) {
    const double value = figure_of(object, name, least, largest);
    if (value != std::floor(value)) {
        throw std::runtime_error(text("'{}' is not a whole number", name));
    }
    return static_cast<uint32_t>(value);
}

bool flag_of(const Json& object, const char* name) {
    return member_of(object, name, &Json::is_boolean).get<bool>();
}

std::string string_of(const Json& object, const char* name) {
    return member_of(object, name, &Json::is_string).get<std::string>();
}

std::vector<std::string> names_of(const Json& object, const char* name) {
    return member_of(object, name, &Json::is_array).get<std::vector<std::string>>();
}

NpuProfile npu_of(const Json& json) {
    const Costs* row = costs_named(string_of(json, "machine"));
    if (row == nullptr) {
        throw std::runtime_error("'machine' is none that this release knows");
    }
    NpuProfile npu{.costs = *row,
                   .workers = count_of(json, "workers", 1, most_npu_workers),
                   .scratch_bytes = count_of(json, "scratch_bytes", 32 << 10, 256 << 20),
                   .hmx_halves = flag_of(json, "hmx_halves"),
                   .hmx_bytes = flag_of(json, "hmx_bytes"),
                   .verdicts = {names_of(json, "failed_paths"), names_of(json, "failed_kernels")}};
    for (const auto& [name, member] : npu_figures) {
        npu.trials.*member = figure_of(json, name);
    }
    const Json& costs = member_of(json, "costs", &Json::is_object);
    for (const auto& [name, member] : named_costs) {
        if (costs.contains(name)) {
            npu.costs.*member = {figure_of(costs, name), CostSource::Measured};
        }
    }
    return npu;
}

DeviceProfile profile_of(const Json& json) {
    DeviceProfile profile{.key = {string_of(json, "hexloom"), string_of(json, "chip"),
                                  string_of(json, "firmware"), string_of(json, "settings")},
                          .under_load = flag_of(json, "under_load")};
    const Json& host = member_of(json, "host", &Json::is_object);
    profile.host.workers = count_of(host, "workers", 1, max_workers);
    profile.host_vector_bytes = count_of(host, "vector_bytes", 16, 64);
    profile.host_has_amx = flag_of(host, "amx");
    if (!std::has_single_bit(profile.host_vector_bytes)) {
        throw std::runtime_error("'vector_bytes' is not 16, 32 or 64");
    }
    for (const auto& [name, member] : host_figures) {
        profile.host.*member = figure_of(host, name);
    }
    if (json.contains("npu") && !json["npu"].is_null()) {
        profile.npu = npu_of(member_of(json, "npu", &Json::is_object));
    }
    return profile;
}

/// PowerShell redirects in UTF-16, and Notepad can save in it. Both begin with a byte order mark.
Json parse_json(std::string_view bytes) {
    constexpr bool throws = true;
    constexpr bool ignores_comments = true;
    const bool is_big_endian = bytes.starts_with("\xFE\xFF");
    if (!is_big_endian && !bytes.starts_with("\xFF\xFE")) {
        return Json::parse(bytes, nullptr, throws, ignores_comments);
    }
    std::u16string units;
    for (size_t at = 2; at + 2 <= bytes.size(); at += 2) {
        const auto unit = read_as<uint16_t>(&bytes[at]);
        units += static_cast<char16_t>(is_big_endian ? std::rotl(unit, 8) : unit);
    }
    return Json::parse(units, nullptr, throws, ignores_comments);
}

} // namespace

std::string profile_as_json(const DeviceProfile& profile) {
    Json host{{"workers", profile.host.workers},
              {"vector_bytes", profile.host_vector_bytes},
              {"amx", profile.host_has_amx}};
    for (const auto& [name, member] : host_figures) {
        host[name] = profile.host.*member;
    }
    const Json json{{"profile",
                     {{"version", profile_version},
                      {"hexloom", profile.key.hexloom},
                      {"chip", profile.key.chip},
                      {"firmware", profile.key.firmware},
                      {"settings", profile.key.settings},
                      {"under_load", profile.under_load},
                      {"host", host},
                      {"npu", profile.npu ? npu_as_json(*profile.npu) : Json()}}}};
    return json.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

Result<DeviceProfile> parse_profile(std::string_view bytes) {
    if (bytes.size() > max_profile_bytes) {
        return error("is larger than {} KiB", max_profile_bytes >> 10);
    }
    try {
        const Json whole = parse_json(bytes);
        const auto found = whole.find("profile");
        if (found == whole.end() || !found->is_object()) {
            return error("has no object named 'profile'; `hexloom bench --json` writes one");
        }
        if (count_of(*found, "version", 1, UINT32_MAX) > profile_version) {
            return error("was written by a later version of Hexloom");
        }
        return profile_of(*found);
    } catch (const Json::parse_error& problem) {
        return error("is not JSON, or is cut short, at byte {}", problem.byte);
    } catch (const Json::exception&) {
        return error("is damaged: a number is too large, or a list holds more than names");
    } catch (const std::runtime_error& problem) {
        return error("is damaged: {}", problem.what());
    }
}

} // namespace hexloom
