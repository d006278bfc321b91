// A job object is what Windows has for a control group.

#include "os/limits.h"

#include <algorithm>

#include "os/windows/win32.h"

namespace hexloom::os {

MemoryReport system_memory(const std::string& /*root*/) {
    MEMORYSTATUSEX status{.dwLength = sizeof status};
    GlobalMemoryStatusEx(&status);
    // The figures of the page file are what this process may commit.
    MemoryReport report{.free = std::min(status.ullAvailPhys, status.ullAvailPageFile),
                        .total = std::min(status.ullTotalPhys, status.ullTotalPageFile)};
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION job{};
    QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &job, sizeof job,
                              nullptr);
    if ((job.BasicLimitInformation.LimitFlags & JOB_OBJECT_LIMIT_JOB_MEMORY) != 0) {
        report = {std::min<uint64_t>(report.free, job.JobMemoryLimit),
                  std::min<uint64_t>(report.total, job.JobMemoryLimit)};
    }
    return report;
}

uint32_t cpu_quota(const std::string& /*root*/) {
    JOBOBJECT_CPU_RATE_CONTROL_INFORMATION job{};
    QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &job, sizeof job,
                              nullptr);
    constexpr DWORD capped =
        JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
    constexpr uint32_t whole_machine = 10000;
    if ((job.ControlFlags & capped) != capped || job.CpuRate == 0) {
        return UINT32_MAX;
    }
    return (job.CpuRate * GetActiveProcessorCount(ALL_PROCESSOR_GROUPS) + whole_machine - 1) /
           whole_machine;
}

} // namespace hexloom::os
