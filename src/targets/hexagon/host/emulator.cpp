#include <algorithm>
#include <thread>

#include "os/failure.h"
#include "os/path.h"
#include "targets/hexagon/host/device_process.h"
#include "targets/hexagon/host/hexagon.h"
#include "targets/hexagon/host/npu_device.h"
#include "targets/hexagon/host/paths.h"

namespace hexloom {
namespace npu {
namespace {

constexpr const char* program_name = "hexloom-emulated";

std::string find_qemu() {
    const std::filesystem::path here = device_folders().front();
    const std::filesystem::path folders[] = {here / "stock/bin", here / "../stock/bin"};
    const std::filesystem::path found = find_file(folders, "qemu-hexagon");
    return found.empty() ? "qemu-hexagon" : os::utf8_of(found);
}

class Emulator final : public Transport {
public:
    explicit Emulator(uint32_t version)
        : Transport({.target = "emulator",
                     .name = "Hexagon code under qemu",
                     .default_workers = std::clamp(std::thread::hardware_concurrency(), 2U, 4U),
                     .address_window = uint64_t{3200} << 20,
                     .spare_bytes = 0,
                     .version = version}) {}

    Result<> open() override {
        const std::vector<std::filesystem::path> folders = device_folders();
        const std::filesystem::path program = find_file(folders, program_name);
        if (program.empty()) {
            return error("{} is not in '{}'; it is built where CMake finds clang and lld",
                         program_name, os::utf8_of(folders.front()));
        }
        HEXLOOM_TRY(process_.start({find_qemu(), os::utf8_of(program)})
                        .reworded("cannot start qemu-hexagon, which scripts/setup installs: {}"));
        char uri[] = "";
        uint32_t length = sizeof uri;
        RemoteArgument arguments[3] = {{{&length, sizeof length}}, {{uri, length}}};
        Result<> opened = invoke(open_scalars, arguments);
        return limits().empty()
                   ? std::move(opened).reworded("{}; qemu-hexagon must be of version 8.1 or later")
                   : opened;
    }

    void close() override { process_.finish(); }
    void kill() override { process_.kill(); }
    Result<SharedBlock> allocate(size_t bytes) override { return os::allocate_shared(bytes); }
    Result<> attach(const Block& block) override {
        return check(process_.attach(block.descriptor));
    }
    void detach(const Block& block) override { process_.detach(block.descriptor); }

    Result<> invoke(Scalars scalars, RemoteArgument* arguments) override {
        return check(process_.invoke(scalars, arguments));
    }

    [[nodiscard]] std::string limits() const override {
        const std::string list = os::tight_limits();
        return list.empty() ? "" : "; it runs under a low limit: " + list;
    }

private:
    Result<> check(int code) {
        if (code == RemoteConnectionReset) {
            end_ = end_.empty() ? process_.finish() : end_;
            return error("the emulator has died ({}){}", end_, limits());
        }
        if (code != 0) {
            return error("{} refuses a call: it has too many open files, or is of another release "
                         "than the plug-in{}",
                         program_name, limits());
        }
        return Done{};
    }

    DeviceProcess process_;
    std::string end_;
};

} // namespace
} // namespace npu

Result<std::unique_ptr<Device>> open_emulator(const Options& options) {
    // The model of the matrix unit is slow, so it must be asked for. It needs no qfloat.
    Options adjusted = options;
    adjusted.matrix_unit = options.matrix_unit.value_or(false);
    adjusted.qfloat.reset();
    const uint32_t version = options.version != 0 ? options.version : 73;
    npu::Paths paths = npu::wanted_paths(adjusted, npu::all_paths);
    paths.qfloat = false;
    return npu::open_npu(std::make_unique<npu::Emulator>(version), options, paths);
}

} // namespace hexloom
