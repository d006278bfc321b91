#pragma once

// What the plug-in and the device library say to each other. Each method takes its request as one
// input buffer and gives a Reply as one output buffer. Addresses are the device's, so 32 bits wide.

#include <stdint.h>

#include "base/arithmetic.h"
#include "batch/profile.h"
#include "targets/hexagon/protocol/paths.h"

namespace hexloom::npu {

inline constexpr uint32_t protocol_version = 4;
inline constexpr uint32_t max_threads = 8;
inline constexpr uint32_t max_jobs_in_call = 64;
inline constexpr uint32_t cache_line_bytes = 128;

enum class Method : uint32_t { Describe = 2, Map, Unmap, Start, Run, Stop, Probe };

enum class Problem : uint32_t {
    None,
    OtherVersion,
    MissingService,
    CannotMap,
    NoThreads,
    NoVtcm,
    NoVectorUnit,
    NoMatrixUnit,
    WrongTileProduct,
    WrongCopy,
};

/// The votes for power and clocks that were cast and that the system did not accept.
struct RefusedVotes {
    bool corners;
    bool mips;
    bool client_class;
    bool vector_power;
    bool matrix_power;
    bool matrix_clock;
};

struct Reply {
    Problem problem;
    uint32_t vector_units; ///< Describe: that the chip has. Start: the workers that run.
    uint32_t vtcm_bytes;   ///< Describe: that the chip has. Start: that is ours.
    uint32_t address;      ///< Map
    Paths paths;           ///< Start: those of the wanted ones that it has
    uint32_t status;       ///< Run: the Status of the last job that ran
    bool counts_events;    ///< Start
    RefusedVotes refused;  ///< Start
    uint64_t nanoseconds;  ///< Probe: what it took; with no workers, the time on the NPU's clock
    uint64_t cycles;       ///< Probe
};

struct DescribeRequest {
    static constexpr Method method = Method::Describe;
    uint32_t protocol;
    uint32_t chip_version;
};

/// For the host's own small blocks, which stay where they are and take no room in the window.
struct MapRequest {
    static constexpr Method method = Method::Map;
    int32_t descriptor;
    uint32_t bytes;
};

/// Before the host detaches a block.
struct UnmapRequest {
    static constexpr Method method = Method::Unmap;
    int32_t descriptor;
    uint32_t address; ///< 0 for a buffer, which the device may or may not have mapped
    uint32_t bytes;
};

struct StartRequest {
    static constexpr Method method = Method::Start;
    uint32_t control; ///< the address of a Control
    uint32_t threads;
    uint32_t vtcm_bytes;  ///< at most; less will do if another program holds some
    uint32_t spare_bytes; ///< of that, kept behind the scratch; each buffer has as many
    uint32_t address_window;
    uint32_t mips; ///< for each thread, unless the highest clocks are asked for and granted
    bool highest_clocks;
    Paths paths;
    bool count_events;
    uint16_t hardware_events[hardware_counters];
};

/// Ends the workers, and gives back all that Start took. FastRPC does not tell the library when a
/// process's last handle is closed: it ends the process as it stands.
struct StopRequest {
    static constexpr Method method = Method::Stop;
    uint32_t unused;
};

/// A buffer that the host has attached. Once the device has set its address, it is a MappedBuffer.
struct JobBuffer {
    uint32_t address;
    int32_t descriptor;
    uint64_t bytes;
};

enum class Probe : uint32_t {
    Packets,
    VtcmLoads,
    VectorLoads,
    CachedDma,
    BypassDma,
    HalfProducts,
    ByteProducts,
    VectorStores,
    PrefetchedLoads,
    DmaStarts,
    // One repeat of these is one call of the system, or two that belong together.
    SystemCalls,
    Wakes,
    Flushes,
    Swaps,
    MatrixLocks,
};

/// Times a loop that some workers run together. With no workers, it is a call that does nothing.
struct ProbeRequest {
    static constexpr Method method = Method::Probe;
    // What one repeat does.
    static constexpr uint32_t steps = 4096;       ///< packets or loads
    static constexpr uint32_t half_results = 384; ///< tiles, each the sum of `depth` products
    static constexpr uint32_t byte_results = 96;
    static constexpr uint32_t most_depth = 32;
    static constexpr uint32_t product_scratch = 896 << 10;
    static constexpr uint32_t piece_bytes = 32 << 10; ///< of a transfer, at most

    Probe kind;
    uint32_t workers;
    JobBuffer memory;
    uint32_t worker_bytes; ///< of that, in whole pieces
    uint32_t repeats;
    uint32_t depth; ///< products between two drains, or transfers between two waits
};

/// Runs jobs in order, until one fails.
struct RunRequest {
    static constexpr Method method = Method::Run;
    uint32_t count;
    uint32_t jobs[max_jobs_in_call]; ///< the address of each Job
};

/// Shared while a call runs. Each side writes a cache line of its own.
struct Control {
    alignas(cache_line_bytes) uint32_t abort; ///< the host asks to stop
    uint32_t waited_ms; ///< for how long the host has waited for the device, while it could run
    alignas(cache_line_bytes) uint32_t progress; ///< the device is alive while this grows
};

/// A worker's DeviceEvents follow this.
struct EventList {
    uint32_t count; ///< also of those that found no room
    uint32_t unused[3];
};

/// A batch and all that its run needs, in one piece of shared memory, so that the device allocates
/// nothing. Offsets count from the Job.
///
///   [Job][JobBuffer x buffers][batch][counters][times][samples][EventList x max_threads]
///
/// The host zeroes the counters, times and samples, and the count of each list.
struct Job {
    uint32_t buffers;
    uint32_t batch_at;
    uint32_t batch_bytes;
    uint32_t counters_at;
    uint32_t counters;
    uint32_t times_at;
    uint32_t times;      ///< of BusyTime; 0 for no profile
    uint32_t samples_at; ///< HardwareCounts at the start and after each command; 0 for none
    uint32_t events_at;
    uint32_t events; ///< that each list has room for
    uint32_t bytes;
    uint32_t unused;

    [[nodiscard]] uint32_t list_bytes() const {
        return align_up(static_cast<uint32_t>(sizeof(EventList) + events * sizeof(DeviceEvent)),
                        cache_line_bytes);
    }
};

static_assert(sizeof(Job) == 48 && sizeof(JobBuffer) == 16);

} // namespace hexloom::npu
