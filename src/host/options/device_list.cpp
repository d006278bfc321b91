#include "host/options/device_list.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "host/options/values.h"

namespace hexloom {
namespace {

/// Cores, and perhaps their session: "0" or "0-1,3:1".
bool read_sessions(const std::string& words, DeviceSpec& spec) {
    const size_t colon = words.find(':');
    const auto cores = values::ranges(words.substr(0, colon), max_devices);
    const std::optional<uint64_t> session =
        colon == std::string::npos ? spec.session
                                   : values::number(values::trimmed(words.substr(colon + 1)));
    if (!cores || !session || *session >= max_devices) {
        return false;
    }
    spec.cores = *cores;
    spec.session = static_cast<uint32_t>(*session);
    return true;
}

/// A name, a group in brackets, or both; in lower case.
bool read_device(const std::string& item, size_t place, DeviceSpec& spec) {
    const size_t bracket = item.find('[');
    const std::string name = item.substr(0, bracket);
    const bool host = name.starts_with("loom");
    const std::string rest =
        host || name.starts_with("htp") ? values::trimmed(name.substr(host ? 4 : 3)) : "";
    const auto core = values::number(rest.substr(0, rest.find_first_not_of("0123456789")));
    const bool is_numbered = core && *core < max_devices;
    if (is_numbered && (rest.find('-') != std::string::npos || !read_sessions(rest, spec))) {
        return false;
    }
    spec.kind = is_numbered && host ? DeviceSpec::Kind::Host : DeviceSpec::Kind::Npu;
    // The in-tree backend lets a group have any name. Ours is numbered by its place in the list.
    spec.number = std::to_string(is_numbered ? spec.cores[0] : place);
    if (is_numbered && rest.find(':') != std::string::npos) {
        spec.number += ":" + std::to_string(spec.session);
    }
    return bracket == std::string::npos
               ? is_numbered
               : read_sessions(item.substr(bracket + 1, item.size() - bracket - 2), spec);
}

} // namespace

std::optional<std::vector<DeviceSpec>> parse_device_list(const std::string& list) {
    std::vector<DeviceSpec> specs;
    if (const auto count = values::number(values::trimmed(list)); count && *count <= max_devices) {
        for (uint32_t session = 0; session < std::max<uint64_t>(*count, 1); ++session) {
            specs.push_back({.number = std::to_string(session), .session = session});
        }
        return specs;
    }
    std::set<std::pair<DeviceSpec::Kind, std::string>> names;
    std::set<std::tuple<DeviceSpec::Kind, uint32_t, uint32_t>> sessions;
    std::string item;
    for (const std::string& part : values::items(values::lower_case(list))) {
        item += item.empty() ? part : "," + part;
        if (item.empty() || (item.find('[') != std::string::npos && !item.ends_with(']'))) {
            continue; // a group may have commas of its own
        }
        DeviceSpec& spec = specs.emplace_back();
        if (specs.size() > max_devices || !read_device(item, specs.size() - 1, spec) ||
            !names.emplace(spec.kind, spec.number).second) {
            return std::nullopt;
        }
        for (const uint32_t core : spec.cores) {
            if (!sessions.emplace(spec.kind, core, spec.session).second) {
                return std::nullopt;
            }
        }
        item.clear();
    }
    return item.empty() && !specs.empty() ? std::optional(specs) : std::nullopt;
}

} // namespace hexloom
