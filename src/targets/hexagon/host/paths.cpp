#include "targets/hexagon/host/paths.h"

#include <algorithm>

#include "diagnostics/log.h"

namespace hexloom::npu {
namespace {

struct PathRow {
    bool Paths::* path;
    const char* name;
    const char* option;
    std::optional<bool> Options::* setting;
    bool Paths::* needs; ///< an earlier row's path, or null
};

// The library without qfloat has no HMX code.
constexpr PathRow path_rows[] = {
    {&Paths::qfloat, "qfloat", "QFLOAT", &Options::qfloat, nullptr},
    {&Paths::dma, "DMA", "DMA", &Options::dma, nullptr},
    {&Paths::bypass, "DMA bypass", "DMA_BYPASS", &Options::dma_bypass, &Paths::dma},
    {&Paths::matrix_unit, "HMX", "NHMX", &Options::matrix_unit, &Paths::qfloat},
    {&Paths::matrix_int8, "HMX int8", "HMX_INT8", &Options::matrix_int8, &Paths::matrix_unit},
};

bool has_what_it_needs(const PathRow& row, Paths paths) {
    return row.needs == nullptr || paths.*row.needs;
}

const char* name_of(bool Paths::* path) {
    return std::ranges::find(path_rows, path, &PathRow::path)->name;
}

Result<std::unique_ptr<Device>> announced(Result<TestedDevice> tested) {
    if (!tested) {
        return tested.error();
    }
    for (const auto& [kernel, symptom] : tested->switched_off) {
        log(LogLevel::Warning,
            "the kernel {} fails the self-test and is switched off, which costs speed: {}. "
            "HEXLOOM_KERNELS=-{} skips this trial",
            kernel->name, symptom, kernel->name);
    }
    return std::move(tested->device);
}

} // namespace

Paths wanted_paths(const Options& options, Paths available) {
    Paths wanted;
    for (const PathRow& row : path_rows) {
        const std::optional<bool> setting = options.*row.setting;
        const bool possible = available.*row.path && has_what_it_needs(row, wanted);
        wanted.*row.path = possible && setting.value_or(true);
        if (setting.value_or(false) && !possible) {
            log(LogLevel::Warning, "HEXLOOM_{} cannot apply: it needs {}", row.option,
                !has_what_it_needs(row, wanted) ? name_of(row.needs)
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
    const auto attempt = [&](Paths paths) { return open_with_working_kernels(open, paths); };
    if (Result<TestedDevice> tested = attempt(wanted); tested || wanted == Paths{}) {
        return announced(std::move(tested));
    }
    // Something is wrong. Find out what, each time in a new process.
    Paths good;
    if (const Result<TestedDevice> plainest = attempt(good); !plainest) {
        return plainest.error();
    }
    for (const PathRow& row : path_rows) {
        if (wanted.*row.path && !has_what_it_needs(row, good)) {
            log(LogLevel::Warning, "{} is switched off too: it needs {}", row.name,
                name_of(row.needs));
        } else if (wanted.*row.path) {
            good.*row.path = true;
            if (const Result<TestedDevice> tested = attempt(good); !tested) {
                good.*row.path = false;
                log(LogLevel::Warning,
                    "{} fails the self-test and is switched off, which costs speed: {}. "
                    "HEXLOOM_{}=0 skips this trial",
                    row.name, tested.error().message, row.option);
            }
        }
    }
    return announced(attempt(good));
}

} // namespace hexloom::npu
