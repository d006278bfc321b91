#include "chips.h"

#include <cstring>
#include <filesystem>

#include "diagnostics/result.h"
#include "host/options/values.h"
#include "os/processor.h"
#include "os/system.h"
#include "targets/hexagon/host/fastrpc.h"

namespace hexloom::tools {
namespace {

// Other chips of the middle range are left out: with the same version of Hexagon they have fewer
// units and less VTCM, so a flagship's plan would mislead.
constexpr Chip chips[] = {
    {"Dragonwing QCS6490", "QCS6490", "v68"},
    {"Snapdragon 888", "SM8350", "v68"},
    {"Snapdragon 8cx Gen 3", "SC8280X", "v68-large"},
    {"Snapdragon 8 Gen 1", "SM8450", "v69"},
    {"Snapdragon 8+ Gen 1", "SM8475", "v69"},
    {"Snapdragon 8 Gen 2", "SM8550", "v73"},
    {"Dragonwing QCS8550", "QCS8550", "v73"},
    {"Snapdragon X Elite", "X1E80100", "v73"},
    {"Snapdragon X Plus", "X1P64100", "v73"},
    {"Snapdragon 8s Gen 3", "SM8635", "v73-small"},
    {"Snapdragon 8 Gen 3", "SM8650", "v75"},
    {"Snapdragon 8 Elite", "SM8750", "v79"},
    {"Snapdragon 8 Elite Gen 5", "SM8850", "v81"},
};

/// Letters and digits in lower case, without the brand.
std::string essence_of(const std::string& name) {
    std::string kept;
    for (const char c : values::lower_case(name)) {
        if (c == '+') {
            kept += "plus";
        } else if ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9')) {
            kept += c;
        }
    }
    for (const std::string_view brand :
         {"qualcomm", "snapdragon", "dragonwing", "sd", "forgalaxy"}) {
        if (const size_t at = kept.find(brand); at != std::string::npos) {
            kept.erase(at, brand.size());
        }
    }
    return kept;
}

} // namespace

const Chip* find_chip(const std::string& name) {
    const std::string wanted = essence_of(name);
    for (const Chip& chip : chips) {
        if (wanted == essence_of(chip.name) || wanted.starts_with(essence_of(chip.part))) {
            return &chip;
        }
    }
    return nullptr;
}

std::string known_chips() {
    return joined(chips, ", ", [](const Chip& chip) { return std::strchr(chip.name, ' ') + 1; });
}

std::vector<std::string> targets_to_try(const Options& options) {
    if (!options.targets.empty()) {
        return options.targets;
    }
    std::error_code ignored;
    if (!os::chip_model().empty() ||
        std::filesystem::exists(std::filesystem::path(options.vendor_folder) / "libcdsprpc.so",
                                ignored) ||
        npu::load_fastrpc(options.vendor_folder)) {
        return {"hexagon", "cpu"};
    }
    return {"cpu"};
}

std::string this_chip() {
    if (const std::string part = os::chip_model(); !part.empty()) {
        const Chip* chip = find_chip(part);
        return chip != nullptr ? text("{} ({})", chip->name, part) : "Qualcomm " + part;
    }
    const std::string name = values::trimmed(os::processor_name());
    return name.empty() ? "not known" : name;
}

} // namespace hexloom::tools
