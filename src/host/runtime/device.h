#pragma once

// What a target provides: a Machine to plan for, memory that both sides can see, and a way to run
// batches. Everything above this interface is the same for all targets.

#include <memory>
#include <span>
#include <vector>

#include "diagnostics/result.h"
#include "host/machine/machine.h"
#include "host/trace/batch_details.h"
#include "os/limits.h"

namespace hexloom {

/// Memory that the host reads and writes directly, and that a device can map. Aligned to a page.
class Memory {
public:
    /// `owner`, if any, keeps the bytes for as long as this lives.
    explicit Memory(std::span<uint8_t> bytes, std::shared_ptr<void> owner = {})
        : bytes_(bytes), owner_(std::move(owner)) {}
    Memory(const Memory&) = delete;
    Memory& operator=(const Memory&) = delete;
    virtual ~Memory() = default;

    [[nodiscard]] uint8_t* data() const { return bytes_.data(); }
    [[nodiscard]] size_t size() const { return bytes_.size(); }

    /// A hint that weights are being written at this offset, and will go on from there.
    virtual void expect_writes(uint64_t /*offset*/) {}
    /// Prepares it for os::File::map_over. False if its pages cannot be replaced.
    virtual bool accept_mappings() { return false; }

private:
    std::span<uint8_t> bytes_;
    std::shared_ptr<void> owner_;
};

/// The host program's abort callback.
struct AbortCheck {
    bool (*aborted)(void*) = nullptr;
    void* context = nullptr;
};

struct Submission {
    std::span<const uint8_t> batch; ///< valid during `submit` only
    std::vector<Memory*> buffers;   ///< by slot; valid until `wait` returns
    AbortCheck abort;
    /// If not empty: filled, by the time `wait` returns, with start and end in nanoseconds for each
    /// command and worker, as [command][worker][2]. Zeros stay where a worker got no task.
    std::span<uint64_t> times;
    BatchDetails* details = nullptr; ///< filled with `times`
    /// ggml's CPU backend works between this graph and the next, on the same cores.
    bool alternates_with_cpu = false;
    /// The device may hold this batch back until the next, or until `wait`.
    bool more_follow = false;
};

inline bool succeeded(const Result<Status>& status) { return status && *status == Status::Ok; }

using os::MemoryReport;

class Engines;

/// The caller serialises `submit` and `wait`; the rest may be called from any thread.
class Device {
public:
    Device() = default;
    Device(const Device&) = delete;
    Device& operator=(const Device&) = delete;
    virtual ~Device() = default;

    [[nodiscard]] virtual bool is_npu() const = 0;
    [[nodiscard]] virtual std::string description() const = 0;
    [[nodiscard]] virtual MemoryReport memory() const = 0;
    /// `threads` is what the host program asked for, or 0.
    [[nodiscard]] virtual Machine machine(uint32_t threads) const = 0;

    /// Any device of the same target can use it too.
    virtual Result<std::unique_ptr<Memory>> allocate(size_t bytes) = 0;

    /// Batches run in order. After one fails, the rest are dropped until `wait` has reported it.
    virtual void submit(const Submission& submission) = 0;
    /// Waits for all batches. An Error is the device's own failure; a Status is a batch's. With
    /// no batch in flight, it gives an Error only if the device is dead.
    virtual Result<Status> wait() = 0;
    /// After an Error: whether it is certain to write to no memory any more.
    [[nodiscard]] virtual bool has_stopped() { return true; }

    /// A second handle, with workers and scratch of its own, whose batches run independently of
    /// this one's. Null if the hardware runs one batch at a time. Called on the computing thread.
    [[nodiscard]] virtual std::unique_ptr<Device> open_context() const { return nullptr; }

    /// Null unless the host's cores are a second engine. Contexts are then the host's, and the
    /// other members are the NPU's.
    [[nodiscard]] virtual Engines* engines() const { return nullptr; }

    /// Set by whoever opens it.
    std::string target;
    std::string number; ///< what follows HTP or LOOM in its name, if the user has said
};

} // namespace hexloom
