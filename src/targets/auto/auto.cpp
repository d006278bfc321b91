#include "targets/auto/auto.h"

#include "diagnostics/log.h"
#include "host/profile/profile_store.h"
#include "os/processor.h"
#include "targets/auto/two_engines.h"
#include "targets/cpu/cpu.h"
#include "targets/hexagon/host/hexagon.h"

namespace hexloom {
namespace {

ProfileKey key_for(const Options& options, const Device& host, std::string firmware) {
    std::string settings = text(
        "{} {} {} {} {} {} {} {} {} {} {} {}", host.description(), host.machine(0).workers,
        options.workers, options.scratch_bytes, options.address_window, options.version,
        options.clock_vote, options.poll, options.batch_invariant, static_cast<int>(options.matmul),
        options.kernels_off.to_string(), options.preferred_kernels.to_string());
    for (const std::optional<bool>& path : {options.qfloat, options.dma, options.dma_bypass,
                                            options.matrix_unit, options.matrix_int8}) {
        settings += path.value_or(true) ? '1' : '0';
    }
    for (const uint32_t core : options.cores) {
        settings += text(" {}", core);
    }
    return {HEXLOOM_VERSION, os::chip_model(), std::move(firmware), digest_of(settings)};
}

Result<DeviceProfile> measure_and_store(Device& npu, Device& host, const ProfileKey& key,
                                        const Verdicts& verdicts, const std::string& folder) {
    DeviceProfile profile = HEXLOOM_TRY(measure_profile(&npu, host));
    profile.key = key;
    profile.npu->verdicts = verdicts;
    if (const Result<> stored = store_profile(folder, profile); !stored) {
        log(LogLevel::Info, "measured this device, as each start will: {}", stored.error().message);
    } else {
        log(LogLevel::Info, "measured this device{}, and stored its profile as '{}'",
            profile.under_load ? " under load, as the next start will again" : "",
            profile_path(folder, key));
    }
    return profile;
}

} // namespace

Result<std::unique_ptr<Device>> open_auto(const Options& options) {
    const std::string firmware = HEXLOOM_TRY(identify_firmware(options));
    Result<std::unique_ptr<Device>> host = open_cpu(for_host_engine(options));
    if (!host) {
        log(LogLevel::Info, "the NPU is the only engine, since {}", host.error().message);
        return open_hexagon(options);
    }
    const ProfileKey key = key_for(options, **host, firmware);
    std::optional<DeviceProfile> stored = load_profile(options.profile_folder, key);
    const bool has_npu = stored && stored->npu;
    Verdicts verdicts = has_npu ? stored->npu->verdicts : Verdicts{};
    // The self-test runs even so. A profile can switch things off, and can never vouch for one.
    std::unique_ptr<Device> npu = HEXLOOM_TRY(open_hexagon(options, 0, 0, &verdicts));
    const bool fits = has_npu && !stored->under_load && stored->npu->verdicts == verdicts &&
                      stored->npu->has_units_of(npu->machine(0));
    if (fits) {
        log(LogLevel::Debug, "profile: {}", profile_path(options.profile_folder, key));
    }
    const Result<DeviceProfile> profile =
        fits ? std::move(*stored)
             : measure_and_store(*npu, **host, key, verdicts, options.profile_folder);
    if (!profile) {
        log(LogLevel::Warning, "the NPU is left idle, since the device cannot be measured: {}",
            profile.error().message);
        return leave_idle(std::move(npu), std::move(*host));
    }
    return join_engines(std::move(npu), std::move(*host), *profile, options);
}

Result<DeviceProfile> refresh_profile(const Options& options, bool with_npu) {
    const std::unique_ptr<Device> host = HEXLOOM_TRY(open_cpu(for_host_engine(options)));
    if (!with_npu) {
        DeviceProfile profile = HEXLOOM_TRY(measure_profile(nullptr, *host));
        profile.key = key_for(options, *host, "");
        return profile;
    }
    Verdicts verdicts;
    const std::string firmware = HEXLOOM_TRY(identify_firmware(options));
    const std::unique_ptr<Device> npu = HEXLOOM_TRY(open_hexagon(options, 0, 0, &verdicts));
    return measure_and_store(*npu, *host, key_for(options, *host, firmware), verdicts,
                             options.profile_folder);
}

} // namespace hexloom
