#pragma once

// A buffer keeps a map of the ranges that hold tiles, and hides them: whoever reads or writes bytes
// sees ggml's layout. The caller makes sure that the device is idle.
//
// ggml has no way to report a failed read or write. So whatever tiles need, a place in the map and
// room to rearrange a strip, is allocated before they are made, and nothing else here allocates.

#include <functional>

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

    /// Allocates ahead for one more tensor of matrices, so that `make_room` need not.
    void expect(const Matrices& matrices);
    /// Allocates what tiling these matrices needs, if that is not there yet. Those members that
    /// make tiles begin with it, and so throw before they have changed anything.
    void make_room(const Matrices& matrices);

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

    /// The same for a caller that puts tiles there.
    void assume_tiled(uint64_t offset, const Matrices& matrices);

    /// Whether the map has nothing on a range, so that its bytes may be used as they are.
    [[nodiscard]] bool is_plain(uint64_t offset, uint64_t bytes) const;
    [[nodiscard]] bool has_tiles(uint64_t offset, uint64_t bytes) const;
    /// Whether a view that starts at `offset` sees whole strips of tiles.
    [[nodiscard]] bool is_tiled_as(uint64_t offset, const View& view) const;
    /// Tiles matrices where they are, unless some of them are tiled, or are kept plain.
    void tile(uint64_t offset, const Matrices& matrices);
    /// Untiles whatever has bytes in a range, and keeps it plain until it is written anew or its
    /// tiles are due.
    void keep_plain(uint64_t offset, uint64_t bytes);

    // Whether a range that is kept plain should be tiled again depends on how it is used. One that
    // was untiled once, as to merge a LoRA into it, is due at its next use as a weight. After that
    // it takes several such uses in a row, so that one with two roles does not go back and forth.

    /// Whether a view would see whole strips if a range that is kept plain were tiled again.
    [[nodiscard]] bool misses_tiles(uint64_t offset, const View& view) const;
    // These take the offset of such a view.
    void count_missed_tiles(uint64_t offset);
    [[nodiscard]] bool are_tiles_due(uint64_t offset) const;
    void tile_again(uint64_t offset);

    /// Whether the host program places the values of its graphs here.
    bool is_compute_buffer = false;
    CacheHistories histories;

private:
    struct Range {
        uint64_t start;
        Matrices matrices;
        bool tiled;
        uint64_t untilings = 0;
        uint64_t misses = 0; ///< uses as a weight since it was last needed plain

        [[nodiscard]] uint64_t end() const { return start + matrices.bytes(); }
        /// Whether a view that starts at `offset` of the buffer would see whole strips of it.
        [[nodiscard]] bool suits(uint64_t offset, const View& view) const;
    };

    /// The ranges that have bytes among these.
    [[nodiscard]] std::span<const Range> ranges_in(uint64_t offset, uint64_t bytes) const;
    [[nodiscard]] std::span<Range> ranges_in(uint64_t offset, uint64_t bytes);
    /// Where the map has nothing, and room has been made.
    Range& record(const Range& range);
    /// Moves a range's bytes into the other layout.
    void rearrange(Range& range);

    std::unique_ptr<Memory> memory_;
    std::vector<Range> ranges_; ///< in order
    uint64_t expected_ranges_ = 0;
    std::unique_ptr<uint8_t[]> strip_;
    uint64_t strip_bytes_ = 0;
    uint64_t epoch_;
};

} // namespace hexloom
