#include "targets/targets.h"

#include "host/support/log.h"
#include "targets/checked/checked.h"
#include "targets/cpu/cpu.h"

namespace hexloom {
namespace {

Result<std::unique_ptr<Device>> open_target(const std::string& target, const Options& options) {
    if (target == "cpu") {
        return open_cpu(options);
    }
    if (target == "checked") {
        return open_checked(options);
    }
    return error("this build does not have it");
}

} // namespace

std::vector<std::unique_ptr<Device>> open_devices(const Options& options) {
    std::vector<std::unique_ptr<Device>> devices;
    const bool chosen = !options.targets.empty();
    for (const std::string& target : chosen ? options.targets : std::vector<std::string>{"cpu"}) {
        Result<std::unique_ptr<Device>> device = open_target(target, options);
        if (!device) {
            log(LogLevel::Error, "the target ", target,
                " is not offered: ", device.error().message);
            continue;
        }
        log(LogLevel::Info, "target ", target,
            chosen ? ", as HEXLOOM_TARGET asks: " : ", by default: ", (*device)->description());
        devices.push_back(std::move(*device));
    }
    return devices;
}

} // namespace hexloom
