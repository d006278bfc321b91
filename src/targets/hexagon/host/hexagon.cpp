#include "targets/hexagon/host/hexagon.h"

#include <algorithm>

#include "diagnostics/log.h"
#include "host/profile/profile_store.h"
#include "os/file.h"
#include "os/path.h"
#include "os/system.h"
#include "targets/hexagon/host/fastrpc.h"
#include "targets/hexagon/host/npu_device.h"
#include "targets/hexagon/host/paths.h"

namespace hexloom {
namespace {

constexpr uint32_t first_version = 68;

std::filesystem::path find_library(const std::string& name) {
    return npu::find_file(npu::device_folders(), "libhexloom_" + name + "_skel.so");
}

/// A chip runs the code of any version before its own.
std::filesystem::path best_library(uint32_t version) {
    std::filesystem::path library;
    for (; version >= first_version && library.empty(); --version) {
        library = find_library(text("v{}", version));
    }
    return library;
}

bool follows_another_session(const Options& options, uint32_t core, uint32_t session) {
    const auto first = std::ranges::find_if(options.devices, [&](const DeviceSpec& spec) {
        return spec.kind != DeviceSpec::Kind::Host && std::ranges::count(spec.cores, core) > 0;
    });
    return first != options.devices.end() && first->session != session;
}

} // namespace

Result<std::unique_ptr<Device>> open_hexagon(const Options& options, uint32_t core,
                                             uint32_t session, Verdicts* verdicts) {
    const npu::FastRpc* fastrpc = HEXLOOM_TRY(npu::load_fastrpc(options.vendor_folder));
    if (core >= npu::max_cores) {
        return error("FastRPC has no core {}; HEXLOOM_DEVICES may name cores 0 and 1", core);
    }
    const uint32_t version =
        HEXLOOM_TRY(options.version != 0 ? options.version : npu::ask_version(*fastrpc, core));
    if (version < first_version) {
        return error(
            "the NPU is a Hexagon v{}, and Hexloom needs v{} or later; use HEXLOOM_TARGET=cpu",
            version, first_version);
    }
    const std::filesystem::path fast = best_library(version);
    const std::filesystem::path scalar = find_library("scalar");
    if (scalar.empty()) {
        return error(
            "libhexloom_scalar_skel.so is not in '{}'; copy all libhexloom_*_skel.so there "
            "from the build",
            os::utf8_of(npu::device_folders().front()));
    }
    log(LogLevel::Debug, "NPU: Hexagon v{}, with {}", version,
        os::utf8_of(fast.empty() ? scalar : fast));
    if (fast.empty()) {
        log(LogLevel::Warning,
            "qfloat and HMX are off, which costs speed: there is no libhexloom_v{}_skel.so, nor an "
            "earlier one, beside {}",
            version, os::utf8_of(scalar));
    }
    if (options.wide_addresses && core == 0 && session == 0) {
        log(LogLevel::Warning,
            "HEXLOOM_DMA64 cannot apply: no open source describes the NPU's call for such a "
            "mapping. Weights that do not fit the address window take turns in it");
    }
    const auto open = [&](npu::Paths paths, const KernelSet& faulty) {
        Options own = options;
        own.kernels_off |= faulty;
        const npu::Destination destination{
            core,         session,
            version,      paths.qfloat ? fast : scalar,
            options.poll, follows_another_session(options, core, session)};
        return npu::open_npu(npu::fastrpc_transport(*fastrpc, destination), own, paths);
    };
    npu::Paths available = npu::all_paths;
    available.qfloat = !fast.empty();
    return npu::open_with_working_paths(open, npu::wanted_paths(options, available), verdicts);
}

Result<std::string> identify_firmware(const Options& options) {
    const npu::FastRpc* fastrpc = HEXLOOM_TRY(npu::load_fastrpc(options.vendor_folder));
    constexpr size_t most_bytes = 16 << 20;
    const npu::Firmware firmware = npu::ask_firmware(*fastrpc);
    const Result<uint32_t> version =
        options.version != 0 ? options.version : npu::ask_version(*fastrpc, 0);
    std::string all = text("{:x} {}", firmware.version_word, os::system_name());
    for (const std::filesystem::path& file :
         {firmware.library,
          os::path_from(options.vendor_folder) / os::library_file("libcdsprpc.so"),
          best_library(version ? *version : 0)}) {
        all += digest_of(os::contents_of(os::utf8_of(file), most_bytes));
    }
    return digest_of(all);
}

} // namespace hexloom
