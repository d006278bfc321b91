#pragma once

// A buffer keeps a map of the ranges that hold tiles, and hides them: whoever reads or writes bytes
// sees ggml's layout. The caller makes sure that the device is idle.

#include <functional>
#include <map>

#include "host/graph/view.h"
#include "host/runtime/cache_history.h"
#include "host/runtime/device.h"

namespace hexloom {

/// Matrices of one quantised type, back to back.
struct Matrices {
    Type type{};
    uint64_t columns = 0;
    uint64_t rows = 0;
    uint64_t count = 0;

    /// If the view is such, and has enough rows for a tile.
    static std::optional<Matrices> of(const View& view);

    [[nodiscard]] uint64_t row_size() const { return row_bytes(type, columns); }
    [[nodiscard]] uint64_t matrix_size() const { return row_size() * rows; }
    [[nodiscard]] uint64_t bytes() const { return matrix_size() * count; }
};

class Buffer {
public:
    explicit Buffer(std::unique_ptr<Memory> memory);

    [[nodiscard]] Memory& memory() const { return *memory_; }
    /// Changes with the map, and is never the same for two buffers.
    [[nodiscard]] uint64_t epoch() const { return epoch_; }

    void read(uint64_t offset, std::span<uint8_t> to) const;
    void write(uint64_t offset, std::span<const uint8_t> from);
    void fill(uint64_t offset, uint64_t bytes, uint8_t value);
    /// Writes whole matrices, and tiles them on the way. `progress` is told how many bytes are
    /// done.
    void write_tiled(uint64_t offset, const Matrices& matrices, const uint8_t* from,
                     const std::function<void(uint64_t)>& progress = {});
    /// For a caller that writes the memory itself. Forgets the ranges that are about to be written,
    /// and untiles those that will partly remain.
    void prepare_write(uint64_t offset, uint64_t bytes);

    /// Notes tiles in the map, and leaves the bytes alone.
    void assume_tiled(uint64_t offset, const Matrices& matrices) {
        record(offset, {matrices, true});
    }

    /// Whether the map has nothing on a range, so that its bytes may be used as they are.
    [[nodiscard]] bool is_plain(uint64_t offset, uint64_t bytes) const;
    [[nodiscard]] bool has_tiles(uint64_t offset, uint64_t bytes) const;
    /// Whether a view that starts at `offset` sees whole strips of tiles.
    [[nodiscard]] bool is_tiled_as(uint64_t offset, const View& view) const;
    /// Tiles matrices where they are, unless some of them are tiled, or are kept plain.
    void tile(uint64_t offset, const Matrices& matrices);
    /// Untiles whatever has bytes in a range. It stays plain until it is written anew, so that a
    /// weight with two uses does not go back and forth.
    void keep_plain(uint64_t offset, uint64_t bytes);

    CacheHistories histories;

private:
    struct Range {
        Matrices matrices;
        bool tiled;
    };
    using Ranges = std::map<uint64_t, Range>;

    /// The first range that ends after `offset`.
    [[nodiscard]] Ranges::const_iterator first_after(uint64_t offset) const;
    void untile(uint64_t offset, const Matrices& matrices);
    void record(uint64_t offset, Range range);

    std::unique_ptr<Memory> memory_;
    Ranges ranges_;
    uint64_t epoch_;
};

} // namespace hexloom
