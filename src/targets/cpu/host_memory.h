#pragma once

#include <atomic>

#include "host/runtime/device.h"
#include "os/pages.h"
#include "os/thread.h"

namespace hexloom {

/// The `cpu` target's memory.
class HostMemory final : public Memory {
public:
    static Result<std::unique_ptr<Memory>> allocate(size_t bytes);
    explicit HostMemory(os::Pages pages) : Memory(pages.bytes()), pages_(std::move(pages)) {}
    ~HostMemory() override { stop_prefaulting(); }

    /// Zeroing new pages takes longer than filling them with weights. So another thread has the
    /// system do it, a little ahead of the writer; further ahead would raise the peak of memory.
    void expect_writes(uint64_t offset) override;
    bool accept_mappings() override;

private:
    static constexpr size_t stopped = SIZE_MAX;

    void prefault_ahead();
    void stop_prefaulting();

    os::Pages pages_;
    std::atomic<size_t> writers_page_ = 0; ///< counts huge pages
    os::Thread prefaulter_;
    bool has_mappings_ = false;
};

} // namespace hexloom
