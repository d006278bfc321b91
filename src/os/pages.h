#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "diagnostics/result.h"

namespace hexloom::os {

inline constexpr size_t huge_page_bytes = size_t{2} << 20;

size_t page_bytes();

/// Zeroed memory of this process, in huge pages where the system has them: streaming weights
/// through small pages costs a page-table walk every 4 KiB.
class Pages {
public:
    static Result<Pages> allocate(size_t bytes);
    /// For memory of which little is ever touched. Where it can, the system sets none aside.
    static Result<Pages> allocate_sparse(size_t bytes);

    [[nodiscard]] std::span<uint8_t> bytes() const { return bytes_; }
    /// For pages that have not been touched yet.
    void avoid_huge_pages() const;

private:
    struct Unmap {
        size_t bytes;
        void operator()(void* start) const;
    };

    std::unique_ptr<void, Unmap> mapping_;
    std::span<uint8_t> bytes_;
};

/// A hint: takes now the page faults that writing these pages would cause.
void prefault(std::span<uint8_t> pages);

/// Memory that another process can map, once it has been sent the descriptor.
struct SharedMemory {
    uint8_t* data;
    size_t bytes;
    int descriptor;
};

/// Zeroed. The last owner frees it.
Result<std::shared_ptr<const SharedMemory>> allocate_shared(size_t bytes);

/// Puts a private copy in its place, for the child of a fork; or zeros, if it allows no such copy.
void stop_sharing(const SharedMemory& memory);

} // namespace hexloom::os
