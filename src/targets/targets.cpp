#include "targets/targets.h"

#include <algorithm>

#include "diagnostics/log.h"
#include "targets/auto/auto.h"
#include "targets/checked/checked.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/host_device.h"
#include "targets/hexagon/host/hexagon.h"

namespace hexloom {
namespace {

Result<std::unique_ptr<Device>> open_target(const std::string& target, const Options& options,
                                            uint32_t core, uint32_t session) {
    if (target == "auto") {
        return open_auto(options);
    }
    if (target == "cpu") {
        return open_cpu(options);
    }
    if (target == "checked") {
        return HostDevice::open([options] { return open_checked(options); });
    }
    if (target == "emulator") {
        return open_emulator(options);
    }
    return open_hexagon(options, core, session);
}

Result<std::unique_ptr<Device>> open_device(const std::string& target, const Options& options,
                                            const DeviceSpec& spec) {
    std::vector<std::unique_ptr<Device>> cores;
    for (const uint32_t core : spec.cores) {
        Result<std::unique_ptr<Device>> device = open_target(target, options, core, spec.session);
        if (!device || spec.cores.size() == 1) {
            return device;
        }
        cores.push_back(std::move(*device));
    }
    return make_group(std::move(cores), options.fence_timeout_ms(target));
}

/// A device of DEVICES goes to the first target of its kind, else to the first of all. A target
/// that gets none has one device.
std::vector<DeviceSpec> specs_for(const std::string& target, const Options& options) {
    const std::vector<std::string>& targets = options.targets;
    std::vector<DeviceSpec> specs;
    for (const DeviceSpec& spec : options.devices) {
        const auto fit = std::ranges::find_if(targets, [&](const std::string& name) {
            const bool npu = name == "hexagon" || name == "emulator";
            return spec.kind == (npu ? DeviceSpec::Kind::Npu : DeviceSpec::Kind::Host);
        });
        if (targets.empty() || target == (fit != targets.end() ? *fit : targets[0])) {
            specs.push_back(spec);
        }
    }
    return specs.empty() ? std::vector<DeviceSpec>{{.number = ""}} : specs;
}

using Devices = std::vector<std::unique_ptr<Device>>;

/// `why` is for the log. Each device that fails gets a line too, but for the first if `on_trial`:
/// then its error is returned, and no other is opened.
Result<> add_devices(const std::string& target, const Options& options, const std::string& why,
                     bool on_trial, Devices& devices) {
    const size_t before = devices.size();
    for (const DeviceSpec& spec : specs_for(target, options)) {
        Result<std::unique_ptr<Device>> device = open_device(target, options, spec);
        if (!device && on_trial && devices.size() == before) {
            return device.error();
        }
        if (!device) {
            log(LogLevel::Error, "{}the target {} is not offered: {}",
                spec.number.empty() ? "" : "device " + spec.number + " of ", target,
                device.error().message);
            continue;
        }
        if (devices.size() == before) {
            log(LogLevel::Info, "target {}, {}: {}", target, why, (*device)->description());
        }
        (*device)->target = target;
        (*device)->number = spec.number;
        devices.push_back(std::move(*device));
    }
    return Done{};
}

} // namespace

std::vector<std::unique_ptr<Device>> open_devices(const Options& options) {
    Devices devices;
    for (const std::string& target : options.targets) {
        static_cast<void>(add_devices(target, options, "as HEXLOOM_TARGET asks", false, devices));
    }
    if (!options.targets.empty()) {
        return devices;
    }
    const auto hosts =
        std::ranges::count(options.devices, DeviceSpec::Kind::Host, &DeviceSpec::kind);
    // Sessions and groups are the NPU's alone, and VERIFY knows one engine.
    const char* first = options.devices.empty() && !options.verify ? "auto" : "hexagon";
    const Result<> npu =
        hosts > 0 && hosts == std::ssize(options.devices)
            ? error("HEXLOOM_DEVICES names no NPU")
            : add_devices(first, options, "by default, since the NPU passes its self-test", true,
                          devices);
    if (!npu) {
        static_cast<void>(add_devices("cpu", options, "by default, since " + npu.error().message,
                                      false, devices));
    }
    return devices;
}

} // namespace hexloom
