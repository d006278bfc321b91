#pragma once

// All that Hexloom knows of the host's processor.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "os/thread.h"

namespace hexloom::os {

/// The part number of a Qualcomm system on a chip, such as "SM8650". Empty on any other machine,
/// and where the system does not tell. `root` is where /sys and /proc are.
std::string chip_model(const std::filesystem::path& root = "/");

/// The instruction sets that the processor and the system support. Each includes all that its
/// kernels use: `avx2` stands for FMA and F16C too.
struct Features {
    bool avx2 = false;
    bool avxvnni = false;
    bool avx512 = false;
    bool avx512vnni = false;
    bool amx = false; ///< for bytes; a process must still ask for it
    bool dotprod = false;
    bool i8mm = false;
};

Features processor_features();

/// Asks the system to let this process use AMX. That cannot be undone, and from then on a signal's
/// stack needs 8 KiB more. The system refuses if a thread has one that is too small.
bool enable_amx();

/// The smallest L2 cache among the supported processors. It is not read from the processor, so
/// that a plan, and with it the order of each sum, is the same on all of them.
inline constexpr uint64_t core_cache_bytes = uint64_t{512} << 10;

/// The cores by their speed, the fastest class first. Empty if the system does not say. `root` is
/// put before the system's paths, for tests.
std::vector<CoreSet> core_classes(const std::string& root = "");

/// Tells the core that the calling thread is in a spin loop.
void spin_pause();

} // namespace hexloom::os
