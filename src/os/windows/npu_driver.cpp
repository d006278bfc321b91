#include "os/npu_driver.h"

#include "os/path.h"
#include "os/windows/signing.h"

namespace hexloom::os {
namespace {

constexpr const char* fastrpc_file = "libcdsprpc.dll";
constexpr const char* npu_service = "qcnspmcdm";

/// A service's file is named in the kernel's terms, or from the Windows folder.
std::filesystem::path file_of_service(std::wstring name) {
    std::erase(name, L'"');
    for (const std::wstring_view prefix : {LR"(\SystemRoot\)", LR"(%SystemRoot%\)", LR"(\??\)"}) {
        if (_wcsnicmp(name.c_str(), prefix.data(), prefix.size()) == 0) {
            name.erase(0, prefix.size());
        }
    }
    const std::filesystem::path windows = win32::string_from(
        [](wchar_t* to, DWORD size) { return GetSystemWindowsDirectoryW(to, size); });
    return windows / name; // which is `name` if that is absolute
}

Result<std::filesystem::path> driver_folder() {
    using Service =
        std::unique_ptr<std::remove_pointer_t<SC_HANDLE>, decltype(&CloseServiceHandle)>;
    const std::wstring name = win32::wide(npu_service);
    const Service manager(OpenSCManagerW(nullptr, nullptr, SC_MANAGER_CONNECT), CloseServiceHandle);
    const Service service(manager ? OpenServiceW(manager.get(), name.c_str(), SERVICE_QUERY_CONFIG)
                                  : nullptr,
                          CloseServiceHandle);
    struct {
        QUERY_SERVICE_CONFIGW settings;
        char texts[8192 - sizeof settings]; // the most that the call takes
    } answer{};
    if (DWORD bytes = 0;
        service && QueryServiceConfigW(service.get(), &answer.settings, sizeof answer, &bytes)) {
        return file_of_service(answer.settings.lpBinaryPathName).parent_path();
    }
    const DWORD code = GetLastError();
    if (code == ERROR_SERVICE_DOES_NOT_EXIST) {
        return error("there is no service {}; on a Snapdragon, install Qualcomm's NPU driver",
                     npu_service);
    }
    return error("cannot ask for the service {}: {}", npu_service, win32::failure(code).message);
}

} // namespace

Result<LoadedLibrary> open_fastrpc_library(const std::filesystem::path& vendor_folder) {
    // The option's default names no drive, and any user could make that folder.
    const std::filesystem::path folder =
        HEXLOOM_TRY(vendor_folder.is_absolute() ? vendor_folder : driver_folder());
    const std::filesystem::path file = folder / fastrpc_file;
    if (std::error_code ignored; !std::filesystem::exists(file, ignored)) {
        return error("{} is not in '{}'; install Qualcomm's NPU driver again, or name the file's "
                     "folder in HEXLOOM_FASTRPC_DIR",
                     fastrpc_file, utf8_of(folder));
    }
    return LoadedLibrary::open(utf8_of(file))
        .reworded(
            "{}; the NPU needs a whole driver, and the ARM64 builds of Hexloom and of the program");
}

std::string missing_signing_step(const std::filesystem::path& device_library) {
    return win32::next_step(win32::signing_in(device_library.parent_path()));
}

} // namespace hexloom::os
