#include "os/system.h"

#include "os/windows/registry.h"
#include "os/windows/topology.h"
#include "os/windows/win32.h"

namespace hexloom::os {

std::string system_name() {
    // GetVersionEx gives what the program's manifest expects.
    OSVERSIONINFOW version{.dwOSVersionInfoSize = sizeof version};
    win32::system_function<LONG(OSVERSIONINFOW*)>(L"ntdll.dll", "RtlGetVersion")(&version);
    SYSTEM_INFO system{};
    GetSystemInfo(&system);
    USHORT ignored = 0;
    USHORT machine = 0;
    if (auto* const ask = win32::system_function<BOOL(HANDLE, USHORT*, USHORT*)>(
            L"kernel32.dll", "IsWow64Process2")) {
        ask(GetCurrentProcess(), &ignored, &machine);
    }
    const char* kind = system.wProcessorArchitecture != PROCESSOR_ARCHITECTURE_AMD64 ? "ARM64"
                       : machine == IMAGE_FILE_MACHINE_ARM64 ? "x64, emulated on ARM64"
                                                             : "x64";
    return text("Windows {}.{}.{} {}", version.dwMajorVersion, version.dwMinorVersion,
                version.dwBuildNumber, kind);
}

std::string processor_name() {
    wchar_t name[256] = {};
    win32::read_processor_value(L"ProcessorNameString", RRF_RT_REG_SZ, name,
                                sizeof name - sizeof name[0]);
    return win32::narrow(name);
}

CoreTimes core_times() {
    const auto seconds = [](FILETIME time) {
        return 1e-7 * static_cast<double>(uint64_t{time.dwHighDateTime} << 32 | time.dwLowDateTime);
    };
    // The system sums the cores of one group, so that must be just the cores that we may use.
    const win32::Topology& topology = win32::Topology::of_this_machine();
    FILETIME idle{};
    FILETIME kernel{}; // with the idle time
    FILETIME user{};
    if (topology.groups() > 1 || process_affinity() != topology.all() ||
        !GetSystemTimes(&idle, &kernel, &user)) {
        return {};
    }
    const uint64_t own =
        win32::processor_time_of(GetCurrentProcess()) + win32::processor_time_of_children;
    return {.own = 1e-7 * static_cast<double>(own),
            .idle = seconds(idle),
            .counted = seconds(kernel) + seconds(user),
            .tick = 1.0 / 64,
            .cores = static_cast<int>(topology.all().count())};
}

} // namespace hexloom::os
