#include <bit>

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

// Each of these shows every member to a reader, or to a writer. A count comes with its range.

void visit_fields(auto& profile, const auto& field) {
    field("hexloom", profile.key.hexloom);
    field("chip", profile.key.chip);
    field("firmware", profile.key.firmware);
    field("settings", profile.key.settings);
    field("under_load", profile.under_load);
}

void visit_host_fields(auto& profile, const auto& field) {
    field("workers", profile.host.workers, 1, max_workers);
    field("vector_bytes", profile.host_vector_bytes, 16, 64);
    field("amx", profile.host_has_amx);
    field("gemv_rate", profile.host.gemv_rate);
    field("core_gemv_rate", profile.host.core_gemv_rate);
    field("gemm_rate", profile.host.gemm_rate);
    field("float_gemm_rate", profile.host.float_gemm_rate);
    field("stage_microseconds", profile.host.stage_microseconds);
}

void visit_npu_fields(auto& npu, const auto& field) {
    field("workers", npu.workers, 1, most_npu_workers);
    field("scratch_bytes", npu.scratch_bytes, 32 << 10, 256 << 20);
    field("hmx_halves", npu.hmx_halves);
    field("hmx_bytes", npu.hmx_bytes);
    field("failed_paths", npu.verdicts.failed_paths);
    field("failed_kernels", npu.verdicts.failed_kernels);
    field("gemv_rate", npu.trials.gemv_rate);
    field("gemm_rate", npu.trials.gemm_rate);
    field("gemv_factor", npu.trials.gemv_factor);
    field("gemm_factor", npu.trials.gemm_factor);
}

auto writer_of(Json& object) {
    return
        [&object](const char* name, const auto& value, auto... /*range*/) { object[name] = value; };
}

Json npu_as_json(const NpuProfile& npu) {
    Json json{{"machine", npu.costs.name}, {"costs", Json::object()}};
    visit_npu_fields(npu, writer_of(json));
    for (const auto& [name, member] : named_costs) {
        if (const Cost& cost = npu.costs.*member; cost.source == CostSource::Measured) {
            json["costs"][name] = cost.value;
        }
    }
    return json;
}

// These throw what is wrong with a member.

/// One of the same type as `like`, or any number for a number.
const Json& member_of(const Json& object, const char* name, const Json& like) {
    const auto found = object.find(name);
    if (found == object.end() ||
        (like.is_number() ? !found->is_number() : found->type() != like.type())) {
        throw std::runtime_error(text("'{}' is missing, or of the wrong type", name));
    }
    return *found;
}

auto reader_of(const Json& object) {
    return [&object]<class T>(const char* name, T& field, double least = least_figure,
                              double largest = largest_figure) {
        const Json& found = member_of(object, name, T{});
        if (found.is_number() && (found < least || found > largest)) {
            throw std::runtime_error(text("'{}' is not between {} and {}", name, least, largest));
        }
        field = found.get<T>();
        if (found != Json(field)) { // but another program may have written 4 as 4.0
            throw std::runtime_error(text("'{}' is not a whole number", name));
        }
    };
}

NpuProfile npu_of(const Json& json) {
    const Costs* row = costs_named(member_of(json, "machine", "").get<std::string>());
    if (row == nullptr) {
        throw std::runtime_error("'machine' is none that this release knows");
    }
    NpuProfile npu{.costs = *row};
    visit_npu_fields(npu, reader_of(json));
    const Json& costs = member_of(json, "costs", Json::object());
    for (const auto& [name, member] : named_costs) {
        if (Cost& cost = npu.costs.*member; costs.contains(name)) {
            reader_of(costs)(name, cost.value);
            cost.source = CostSource::Measured;
        }
    }
    return npu;
}

DeviceProfile profile_of(const Json& json) {
    DeviceProfile profile;
    visit_fields(profile, reader_of(json));
    visit_host_fields(profile, reader_of(member_of(json, "host", Json::object())));
    if (!std::has_single_bit(profile.host_vector_bytes)) {
        throw std::runtime_error("'vector_bytes' is not 16, 32 or 64");
    }
    if (json.contains("npu") && !json["npu"].is_null()) {
        profile.npu = npu_of(member_of(json, "npu", Json::object()));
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
    Json json{{"version", profile_version},
              {"npu", profile.npu ? npu_as_json(*profile.npu) : Json()}};
    visit_fields(profile, writer_of(json));
    visit_host_fields(profile, writer_of(json["host"]));
    return Json{{"profile", json}}.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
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
        uint32_t version = 0;
        const auto read = reader_of(*found);
        read("version", version, 1, UINT32_MAX);
        if (version > profile_version) {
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
