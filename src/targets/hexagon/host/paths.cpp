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

Result<std::unique_ptr<Device>> announced(Result<TestedDevice> opened, Verdicts& verdicts) {
    TestedDevice tested = HEXLOOM_TRY(std::move(opened));
    for (const auto& [kernel, symptom] : tested.found.faults) {
        log(LogLevel::Warning,
            "the kernel {} fails the self-test and is switched off, which costs speed: {}. "
            "HEXLOOM_KERNELS=-{} skips this trial",
            kernel->name, symptom, kernel->name);
        verdicts.failed_kernels.emplace_back(kernel->name);
    }
    return std::move(tested.device);
}

Paths without_failed(Paths paths, const Verdicts& verdicts) {
    std::string names;
    for (const PathRow& row : path_rows) {
        const bool has_failed = std::ranges::count(verdicts.failed_paths, row.name) > 0;
        paths.*row.path = paths.*row.path && !has_failed && has_what_it_needs(row, paths);
        names += has_failed ? text(", {}", row.name) : "";
    }
    for (const Kernel& kernel : kernels()) {
        names += std::ranges::count(verdicts.failed_kernels, kernel.name) > 0
                     ? text(", the kernel {}", kernel.name)
                     : "";
    }
    if (!names.empty()) {
        log(LogLevel::Warning,
            "what has failed an earlier self-test stays off, which costs speed: {}. `hexloom "
            "bench` "
            "tries it again",
            names.substr(2));
    }
    return paths;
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

Result<std::unique_ptr<Device>> open_with_working_paths(const Opener& open, Paths wanted,
                                                        Verdicts* verdicts) {
    Verdicts unkept;
    Verdicts& found = verdicts != nullptr ? *verdicts : unkept;
    wanted = without_failed(wanted, found);
    const Opener open_rest = [&, off = found.kernel_set()](Paths paths, const KernelSet& faulty) {
        return open(paths, off | faulty);
    };
    const auto attempt = [&](Paths paths) { return open_with_working_kernels(open_rest, paths); };
    if (Result<TestedDevice> tested = attempt(wanted); tested || wanted == Paths{}) {
        return announced(std::move(tested), found);
    }
    // Something is wrong. Find out what, each time in a new process.
    Paths good;
    HEXLOOM_TRY(attempt(good));
    for (const PathRow& row : path_rows) {
        if (wanted.*row.path && !has_what_it_needs(row, good)) {
            log(LogLevel::Warning, "{} is switched off too: it needs {}", row.name,
                name_of(row.needs));
        } else if (wanted.*row.path) {
            good.*row.path = true;
            if (const Result<TestedDevice> tested = attempt(good); !tested) {
                good.*row.path = false;
                found.failed_paths.emplace_back(row.name);
                log(LogLevel::Warning,
                    "{} fails the self-test and is switched off, which costs speed: {}. "
                    "HEXLOOM_{}=0 skips this trial",
                    row.name, tested.error().message, row.option);
            }
        }
    }
    return announced(attempt(good), found);
}

} // namespace hexloom::npu
