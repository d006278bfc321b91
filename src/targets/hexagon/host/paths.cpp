#include "targets/hexagon/host/paths.h"

#include <algorithm>

#include "diagnostics/log.h"
#include "host/runtime/self_test.h"

namespace hexloom::npu {
namespace {

struct PathRow {
    bool Paths::* path;
    const char* name;
    const char* option;
    std::optional<bool> Options::* setting;
    bool Paths::* needs; ///< an earlier row's path, or null
    uint32_t first_version;
};

// The library without qfloat has no HMX code.
constexpr PathRow path_rows[] = {
    {&Paths::qfloat, "qfloat", "QFLOAT", &Options::qfloat, nullptr, 68},
    {&Paths::dma, "DMA", "DMA", &Options::dma, nullptr, 68},
    {&Paths::bypass, "DMA bypass", "DMA_BYPASS", &Options::dma_bypass, &Paths::dma, 68},
    {&Paths::matrix_unit, "HMX", "NHMX", &Options::matrix_unit, &Paths::qfloat, 68},
    {&Paths::matrix_int8, "HMX int8", "HMX_INT8", &Options::matrix_int8, &Paths::matrix_unit, 73},
};

bool has_what_it_needs(const PathRow& row, Paths paths) {
    return row.needs == nullptr || paths.*row.needs;
}

const char* name_of(bool Paths::* path) {
    return std::ranges::find(path_rows, path, &PathRow::path)->name;
}

} // namespace

Paths wanted_paths(const Options& options, uint32_t version, Paths available) {
    Paths wanted;
    for (const PathRow& row : path_rows) {
        const std::optional<bool> setting = options.*row.setting;
        const bool possible =
            available.*row.path && version >= row.first_version && has_what_it_needs(row, wanted);
        wanted.*row.path = possible && setting.value_or(true);
        if (setting.value_or(false) && !possible) {
            log(LogLevel::Warning, "HEXLOOM_{} cannot apply: it needs {}", row.option,
                version < row.first_version       ? text("Hexagon v{} or later", row.first_version)
                : !has_what_it_needs(row, wanted) ? name_of(row.needs)
                                                  : "a device library for this chip");
        }
    }
    return wanted;
}

std::string list_of(Paths paths) {
    std::string list;
    for (const PathRow& row : path_rows) {
        list += paths.*row.path ? text(", {}", row.name) : "";
    }
    return list;
}

Result<std::unique_ptr<Device>> open_with_working_paths(const Opener& open, Paths wanted) {
    const auto attempt = [&](Paths paths) -> Result<std::unique_ptr<Device>> {
        Result<std::unique_ptr<Device>> device = open(paths);
        if (const Result<> passed = device ? check_known_answers(**device) : Done{}; !passed) {
            return passed.error();
        }
        return device;
    };
    if (Result<std::unique_ptr<Device>> device = attempt(wanted); device || wanted == Paths{}) {
        return device;
    }
    // Something is wrong. Find out what, each time in a new process.
    Paths good;
    if (const Result<std::unique_ptr<Device>> plainest = attempt(good); !plainest) {
        return plainest.error();
    }
    for (const PathRow& row : path_rows) {
        if (wanted.*row.path && !has_what_it_needs(row, good)) {
            log(LogLevel::Warning, "{} is switched off too: it needs {}", row.name,
                name_of(row.needs));
        } else if (wanted.*row.path) {
            good.*row.path = true;
            if (const Result<std::unique_ptr<Device>> device = attempt(good); !device) {
                good.*row.path = false;
                log(LogLevel::Warning,
                    "{} fails the self-test and is switched off, which costs speed: {}. "
                    "HEXLOOM_{}=0 skips this trial",
                    row.name, device.error().message, row.option);
            }
        }
    }
    return attempt(good);
}

} // namespace hexloom::npu
