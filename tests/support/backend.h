#pragma once

// Devices under test. Each has a Registry of its own, so its options touch no other test.

#include <map>
#include <memory>
#include <ostream>

#include "ggml-backend.h"
#include "host/plan/plan.h"

namespace hexloom {
class Device;
struct Options;
} // namespace hexloom

namespace hexloom::ggml {
class Registry;
}

namespace hexloom::test {

/// Options as a user would set them, without their prefix: {{"NHVX", "3"}, {"OPFUSION", "0"}}.
using Settings = std::map<std::string, std::string>;

/// Throws if one is not allowed.
Options options_from(const Settings& settings);

struct Target {
    std::string name;
    Settings settings;

    /// Such a target is slow, and long tests do less on it.
    [[nodiscard]] bool emulated() const {
        return name == "npu" || name.find("emulat") != std::string::npos;
    }
    /// Makes one device in a way that the settings cannot name.
    std::unique_ptr<Device> (*open)(const Options& options) = nullptr;
};

inline std::ostream& operator<<(std::ostream& out, const Target& target) {
    return out << target.name;
}

/// Every target and instruction set that can run here. The first has the NPU's units: it is
/// `checked`, or with TEST_ON_NPU the device library that this names, and then the only one.
const std::vector<Target>& targets();

/// What a static initialiser puts here is among them.
inline std::vector<Target>& extra_targets() {
    static std::vector<Target> list;
    return list;
}

class Backend {
public:
    /// Has two workers unless the settings say otherwise. Throws if the device is not offered.
    explicit Backend(const Target& target, Settings settings = {});
    Backend(const Backend&) = delete;
    Backend& operator=(const Backend&) = delete;
    ~Backend();

    operator ggml_backend_t() const { return handle_; }
    /// Of the last graph that ran.
    [[nodiscard]] const Plan& plan() const;
    [[nodiscard]] uint64_t plans_made() const;

private:
    std::unique_ptr<ggml::Registry> registry_;
    ggml_backend_t handle_ = nullptr;
};

/// ggml's CPU backend, with one thread and in its reference mode.
ggml_backend_t reference_backend();

/// Collects Hexloom's log lines for as long as it lives.
class LogCapture {
public:
    LogCapture();
    LogCapture(const LogCapture&) = delete;
    LogCapture& operator=(const LogCapture&) = delete;
    ~LogCapture();

    [[nodiscard]] std::vector<std::string> lines() const;
};

/// Shows only warnings and errors.
void quieten_logs();

/// Tests' ops are so small that the vector kernels would often be cheaper. With these settings, HMX
/// takes each matmul and each attention of a prompt that it accepts.
inline Settings preferring_hmx(Settings settings = {}) {
    settings.emplace("KERNELS",
                     "matmul-hmx,matmul-hmx-exact,matmul-hmx-int8,prefill-hmx,prefill-hmx-panels");
    return settings;
}

/// Ops of the plan that run a kernel, such as "matmul-gemv".
size_t count_kernel(const Plan& plan, std::string_view kernel);
/// Null if the op's kernel has another plan.
template <class Op, class Plan> const Params<Op, Plan>* params_of(const Solution& solution) {
    return std::any_cast<Params<Op, Plan>>(&solution.params);
}
size_t count_fired(const Plan& plan, std::string_view rule);
/// Attempts of any rule that were turned down for a reason with these words in it.
size_t count_refused(const Plan& plan, std::string_view words);
/// A line for each op and each attempt, for a failure's message.
std::string describe(const Plan& plan);

} // namespace hexloom::test
