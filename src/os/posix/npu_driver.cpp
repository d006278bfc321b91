#include "os/npu_driver.h"

#include "os/failure.h"
#include "os/folder.h"

namespace hexloom::os {
namespace {

constexpr const char* fastrpc_file = "libcdsprpc.so";

Result<LoadedLibrary> open_copy(const std::filesystem::path& file,
                                const std::filesystem::path& folder) {
    const std::filesystem::path copy = folder / file.filename();
    std::error_code failure;
    if (const uint64_t bytes = std::filesystem::file_size(file, failure);
        !failure && bytes > max_file_bytes()) {
        failure = std::make_error_code(std::errc::file_too_large);
    }
    if (failure || !std::filesystem::copy_file(file, copy, failure)) {
        return error("cannot copy {}: {}", file.string(), failure_of(failure.value()).message);
    }
    return LoadedLibrary::open(copy);
}

/// Android hides the vendor's libraries from apps such as Termux. Putting their folder on
/// LD_LIBRARY_PATH is no cure: system libraries are then replaced by the vendor's builds of them,
/// and FastRPC cannot reach its service (llama.cpp's issue 27677). What works is a private copy of
/// the few that FastRPC needs.
///
/// The loader takes a library that is loaded already for any that names it, wherever it lies.
Result<LoadedLibrary> open_copies(const std::filesystem::path& vendor_folder) {
    const TemporaryFolder folder = HEXLOOM_TRY(make_temporary_folder());
    for (const char* helper :
         {"libvmmem.so", "vendor.qti.hardware.dsp@1.0.so", "vendor.qti.hardware.dsp-V1-ndk.so",
          "vendor.qti.hardware.dsp-V2-ndk.so"}) {
        // If one that fails was needed, the next step says so.
        static_cast<void>(open_copy(vendor_folder / helper, *folder));
    }
    return open_copy(vendor_folder / fastrpc_file, *folder);
}

} // namespace

/// From where the system's loader finds it, else from the vendor's folder.
Result<LoadedLibrary> open_fastrpc_library(const std::filesystem::path& vendor_folder) {
    // Linux distributions keep the name without a version for their development packages.
    for (const char* name : {fastrpc_file, "libcdsprpc.so.1"}) {
        if (Result<LoadedLibrary> library = LoadedLibrary::open(name)) {
            return library;
        }
    }
    if (std::error_code ignored; !std::filesystem::exists(vendor_folder / fastrpc_file, ignored)) {
        return LoadedLibrary::open(fastrpc_file); // for the loader's reason
    }
    return open_copies(vendor_folder)
        .reworded("{1}; copy what is missing from {0} into a folder of its own, and put that on "
                  "LD_LIBRARY_PATH",
                  vendor_folder.string());
}

std::string missing_signing_step(const std::filesystem::path& /*device_library*/) { return {}; }

} // namespace hexloom::os
