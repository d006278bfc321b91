// What Hexloom learns of a chip: its name, and the constants of the cost model.

#include <filesystem>
#include <fstream>

#include "os/folder.h"
#include "os/processor.h"
#include "support/harness.h"
#include "targets/checked/checked.h"
#include "targets/hexagon/host/hexagon.h"
#include "targets/hexagon/host/measure.h"

namespace hexloom::test::chip_test {

TEST(Chip, IsNamedByTheSystemOnlyIfItIsQualcomms) {
    const os::TemporaryFolder folder = *os::make_temporary_folder();
    const std::filesystem::path& root = *folder;
    const auto write = [&](const char* name, std::string_view bytes) {
        std::filesystem::create_directories((root / name).parent_path());
        std::ofstream(root / name) << bytes;
    };
    using namespace std::string_view_literals;
    EXPECT_EQ(os::chip_model(root), "");
    write("proc/device-tree/compatible", "raspberrypi,5-model-b\0brcm,bcm2712\0"sv);
    write("sys/devices/soc0/machine", "BCM2712\n");
    EXPECT_EQ(os::chip_model(root), "");
    write("proc/device-tree/compatible", "qcom,x1e80100-crd\0qcom,x1e80100\0"sv);
    EXPECT_EQ(os::chip_model(root), "X1E80100");
    write("sys/devices/soc0/family", "Snapdragon\n");
    write("sys/devices/soc0/machine", "SM8650\n");
    EXPECT_EQ(os::chip_model(root), "SM8650");
}

TEST(Chip, OnlyAnNpuIsMeasured) { EXPECT_FALSE(npu::measure(*open_checked({}))); }

#ifdef HEXLOOM_HAS_EMULATOR

TEST(Chip, EachConstantWhosePathIsOnIsMeasured) {
    Options options;
    options.dma_bypass = false;
    const Result<std::unique_ptr<Device>> device = open_emulator(options);
    ASSERT_TRUE(device) << device.error().message;
    const Result<npu::Measurements> all = npu::measure(**device);
    ASSERT_TRUE(all) << all.error().message;
    std::vector<std::string> names;
    for (const npu::Measurement& row : all->rows) {
        names.emplace_back(row.name);
        EXPECT_GT(row.value, 0) << row.name;
    }
    const std::vector<std::string> expected{
        "call_microseconds",  "gigahertz",          "thread_cycles",         "core_cycles",
        "vtcm_scalar_cycles", "load_rate",          "cached_dma_rate",       "store_rate",
        "prefetch_rate",      "cache_bytes",        "dma_start_nanoseconds", "system_call_cycles",
        "wake_microseconds",  "flush_microseconds", "swap_microseconds"};
    EXPECT_EQ(names, expected);
}

#endif

} // namespace hexloom::test::chip_test
