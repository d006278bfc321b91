// What the loader sees of this adapter. The build gives each one its name.

#include "adapter/meanings.h"
#include "adapter/registry.h"
#include "diagnostics/log.h"
#include "loader/adapter.h"
#include "targets/targets.h"

namespace hexloom::ggml {
namespace {

loader::Opened open_registry() {
    const Result<Options> options = read_options();
    if (!options) {
        log(LogLevel::Error, "{}", options.error().message);
    } else {
        start_checking_meanings(*options);
    }
    // Never destroyed: a host program may free its buffers from its own static destructors.
    auto* registry =
        options ? new Registry(open_devices(*options), *options) : new Registry({}, {});
    return {&registry->handle, joined(registry->devices, ", ", [](const DeviceEntry& device) {
                return text("{} ({})", device.shared.name, device.description);
            })};
}

} // namespace

extern "C" const loader::Adapter HEXLOOM_ADAPTER{HEXLOOM_GGML_VERSION, check_layout, open_registry};

} // namespace hexloom::ggml
