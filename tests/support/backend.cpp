#include "support/backend.h"

#include <algorithm>
#include <mutex>
#include <stdexcept>

#include "adapter/backend.h"
#include "adapter/registry.h"
#include "diagnostics/log.h"
#include "support/npu.h"
#include "targets/cpu/cpu.h"
#include "targets/targets.h"

namespace hexloom::test {
namespace {

std::mutex captured_mutex;
std::vector<std::string> captured;

} // namespace

Options options_from(const Settings& settings) {
    Result<Options> options = read_options([&](std::string_view name) -> const char* {
        constexpr std::string_view prefix = "HEXLOOM_";
        const auto found = name.starts_with(prefix)
                               ? settings.find(std::string(name.substr(prefix.size())))
                               : settings.end();
        return found != settings.end() ? found->second.c_str() : nullptr;
    });
    if (!options) {
        throw std::runtime_error(options.error().message);
    }
    return std::move(*options);
}

const std::vector<Target>& targets() {
    static const std::vector<Target> all = []() -> std::vector<Target> {
#ifdef HEXLOOM_HAS_EMULATOR
        if (const char* library = std::getenv("TEST_ON_NPU")) {
            return {shipped_library(library)};
        }
#endif
        std::vector<Target> list{{"checked", {{"TARGET", "checked"}}}};
        for (const InstructionSet& set : instruction_sets()) {
            if (set.usable) {
                // In turn, so that any processor tests both.
                const char* streams = list.size() % 2 == 0 ? "1" : "2";
                list.push_back(
                    {set.name, {{"TARGET", "cpu"}, {"ISA", set.name}, {"READ_STREAMS", streams}}});
            }
        }
#ifdef HEXLOOM_HAS_EMULATOR
        if (std::getenv("TEST_ON_EMULATOR") != nullptr) { // it is slow
            list.push_back({"emulator", {{"TARGET", "emulator"}}});
        }
#endif
        list.insert(list.end(), extra_targets().begin(), extra_targets().end());
        return list;
    }();
    return all;
}

Backend::Backend(const Target& target, Settings settings) {
    settings.insert(target.settings.begin(), target.settings.end());
    settings.emplace("NHVX", "2");
    // Tests' prompts are so short that the kernels for single tokens would often be cheaper.
    settings.emplace("KERNELS", "prefill,prefill-hmx,prefill-hmx-panels");
    const Options options = options_from(settings);
    std::vector<std::unique_ptr<Device>> devices;
    if (target.open != nullptr && !settings.contains("DEVICES") && !settings.contains("NDEV")) {
        devices.push_back(target.open(options));
    } else {
        devices = open_devices(options);
    }
    registry_ = std::make_unique<ggml::Registry>(std::move(devices), options);
    if (ggml_backend_reg_dev_count(&registry_->handle) == 0) {
        throw std::runtime_error("the target " + target.name + " offers no device");
    }
    handle_ = ggml_backend_dev_init(ggml_backend_reg_dev_get(&registry_->handle, 0), nullptr);
}

Backend::~Backend() { ggml_backend_free(handle_); }

const Plan& Backend::plan() const {
    const Plan* plan = ggml::stream_of(handle_)->last_plan();
    if (plan == nullptr) {
        throw std::runtime_error("no graph has run");
    }
    return *plan;
}

uint64_t Backend::plans_made() const { return ggml::stream_of(handle_)->counts().plans; }

ggml_backend_t reference_backend() {
    static auto* const backend = [] {
        ggml_backend_load_all_from_path(HEXLOOM_GGML_BACKEND_DIR);
        ggml_backend_t cpu = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr);
        if (cpu == nullptr) {
            throw std::runtime_error("there is no CPU backend in " HEXLOOM_GGML_BACKEND_DIR);
        }
        const auto entry = [&](const char* name) {
            ggml_backend_dev_t device = ggml_backend_get_device(cpu);
            return ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), name);
        };
        reinterpret_cast<ggml_backend_set_n_threads_t>(entry("ggml_backend_set_n_threads"))(cpu, 1);
        using SetUseRef = void (*)(ggml_backend_t, bool);
        reinterpret_cast<SetUseRef>(entry("ggml_backend_cpu_set_use_ref"))(cpu, true);
        return cpu;
    }();
    return backend;
}

LogCapture::LogCapture() {
    captured.clear();
    log_sink = [](LogLevel level, const char* line) {
        const std::scoped_lock lock(captured_mutex);
        if (level != LogLevel::Debug) {
            captured.emplace_back(line);
        }
    };
}

LogCapture::~LogCapture() { quieten_logs(); }

std::vector<std::string> LogCapture::lines() const {
    const std::scoped_lock lock(captured_mutex);
    return captured;
}

void quieten_logs() {
    log_sink = [](LogLevel level, const char* line) {
        if (level >= LogLevel::Warning) {
            static_cast<void>(std::fprintf(stderr, "%s\n", line));
        }
    };
    ggml_log_set(
        [](ggml_log_level level, const char* line, void*) {
            if (level == GGML_LOG_LEVEL_WARN || level == GGML_LOG_LEVEL_ERROR) {
                static_cast<void>(std::fputs(line, stderr));
            }
        },
        nullptr);
}

size_t count_kernel(const Plan& plan, std::string_view kernel) {
    return std::ranges::count_if(plan.ops, [&](const PlannedOp& planned) {
        return planned.solution.kernel->name == kernel;
    });
}

size_t count_fired(const Plan& plan, std::string_view rule) {
    return std::ranges::count_if(plan.attempts, [&](const Attempt& attempt) {
        return attempt.rule == rule && attempt.reason.empty();
    });
}

size_t count_refused(const Plan& plan, std::string_view words) {
    return std::ranges::count_if(plan.attempts, [&](const Attempt& attempt) {
        return !attempt.reason.empty() && attempt.reason.find(words) != std::string::npos;
    });
}

std::string describe(const Plan& plan) {
    std::string lines;
    for (const PlannedOp& planned : plan.ops) {
        lines += text("  stage {}: {} ({}{}", planned.stage, planned.op.name,
                      planned.solution.kernel->name, planned.spills ? ", spilled)\n" : ")\n");
    }
    for (const Attempt& attempt : plan.attempts) {
        lines += text("  {} on {}: {}\n", attempt.rule, attempt.ops,
                      attempt.reason.empty() ? "fired" : attempt.reason);
    }
    return lines;
}

} // namespace hexloom::test
