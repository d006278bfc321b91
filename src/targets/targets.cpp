#include "targets/targets.h"

#include <algorithm>

#include "host/support/log.h"
#include "targets/checked/checked.h"
#include "targets/cpu/cpu.h"
#include "targets/group.h"
#include "targets/hexagon/hexagon.h"

namespace hexloom {
namespace {

Result<std::unique_ptr<Device>> open_target(const std::string& target, const Options& options,
                                            uint32_t core, uint32_t session) {
    if (target == "cpu") {
        return open_cpu(options);
    }
    if (target == "checked") {
        return open_checked(options);
    }
    if (target == "emulator") {
        return open_emulator(options, core, session);
    }
    return error("this build does not have it");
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
std::vector<DeviceSpec> specs_for(const std::string& target,
                                  const std::vector<std::string>& targets, const Options& options) {
    std::vector<DeviceSpec> specs;
    for (const DeviceSpec& spec : options.devices) {
        const auto fit = std::ranges::find_if(targets, [&](const std::string& name) {
            const bool npu = name == "hexagon" || name == "emulator";
            return spec.kind == (npu ? DeviceSpec::Kind::Npu : DeviceSpec::Kind::Host);
        });
        if (target == (fit != targets.end() ? *fit : targets[0])) {
            specs.push_back(spec);
        }
    }
    return specs.empty() ? std::vector<DeviceSpec>{{.number = ""}} : specs;
}

} // namespace

std::vector<std::unique_ptr<Device>> open_devices(const Options& options) {
    std::vector<std::unique_ptr<Device>> devices;
    const bool chosen = !options.targets.empty();
    const std::vector<std::string> targets =
        chosen ? options.targets : std::vector<std::string>{"cpu"};
    for (const std::string& target : targets) {
        const size_t before = devices.size();
        for (const DeviceSpec& spec : specs_for(target, targets, options)) {
            Result<std::unique_ptr<Device>> device = open_device(target, options, spec);
            if (!device) {
                log(LogLevel::Error, spec.number.empty() ? "" : "device " + spec.number + " of ",
                    "the target ", target, " is not offered: ", device.error().message);
                continue;
            }
            if (devices.size() == before) {
                log(LogLevel::Info, "target ", target,
                    chosen ? ", as HEXLOOM_TARGET asks: " : ", by default: ",
                    (*device)->description());
            }
            (*device)->target = target;
            (*device)->number = spec.number;
            devices.push_back(std::move(*device));
        }
    }
    return devices;
}

} // namespace hexloom
