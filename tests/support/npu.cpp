#include "support/npu.h"

#include <cstdlib>
#include <stdexcept>

#include "targets/hexagon/host/fastrpc.h"
#include "targets/hexagon/host/npu_device.h"
#include "targets/hexagon/host/paths.h"

namespace hexloom::test {
namespace {

std::filesystem::path library_under_test;

template <class T> T value_of(Result<T> result) {
    if (!result) {
        throw std::runtime_error(result.error().message);
    }
    return std::move(*result);
}

/// The self-test would switch a faulty path off, and so hide it from the test. Each device reserves
/// a session, so that a test may have several.
std::unique_ptr<Device> open_without_self_test(const Options& given) {
    Options options = given;
    options.qfloat.reset(); // so that the scalar library's matrix kernels run too
    const npu::FastRpc& fastrpc = *value_of(npu::load_fastrpc(options.vendor_folder));
    const uint32_t version = value_of(npu::ask_version(fastrpc, 0));
    return value_of(npu::open_npu(
        npu::fastrpc_transport(fastrpc,
                               {.session = 1, .version = version, .library = library_under_test}),
        options, npu::wanted_paths(options, npu::all_paths)));
}

} // namespace

Target shipped_library(const std::string& name) {
    const std::filesystem::path build = npu::device_folders().front();
    const bool scalar = name == "scalar";
    const std::string version = scalar ? "v68" : name;
    library_under_test = build / text("libhexloom_{}_skel.so", name);
    // No chip of an earlier library's own version has both F16 and int8.
    setenv("STAND_IN_VERSION", std::max<std::string>(version, "v73").c_str(), 1);
    return {"npu",
            {{"TARGET", "hexagon"},
             {"FASTRPC_DIR", build / "stand-in"},
             {"ARCH", version},
             {"QFLOAT", scalar ? "0" : "1"}},
            open_without_self_test};
}

} // namespace hexloom::test
