#include "host/runtime/buffer.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "batch/weight_tiles.h"

namespace hexloom {
namespace {

/// Tiling and untiling a weight cost about as much as this many products with its plain rows.
constexpr uint64_t misses_worth_tiles = 4;

constexpr size_t largest_block_bytes = std::ranges::max(type_table, {}, &TypeInfo::bytes).bytes;

uint64_t next_epoch() {
    static std::atomic<uint64_t> last{0};
    return ++last;
}

/// Calls move(offset in the rows, offset in the strip, bytes) for each field of one strip. Rows are
/// innermost, so that each plane is written in one go.
template <class Move> void for_each_field_of_strip(const Matrices& matrices, const Move& move) {
    const size_t row_size = matrices.row_size();
    const Type type = matrices.type;
    for (size_t at = 0; at < row_size; at += info(type).bytes) {
        for_each_field(type, 0, [&](size_t in_block, size_t in_tile, size_t bytes) HEXLOOM_LAMBDA {
#pragma GCC unroll 8
            for (size_t row = 0; row < tile_rows; ++row) {
                move(row * row_size + at + in_block, at * tile_rows + in_tile + row * bytes, bytes);
            }
        });
    }
}

void tile_strip(const Matrices& matrices, const uint8_t* rows, uint8_t* strip) {
    for_each_field_of_strip(matrices, [=](size_t plain, size_t tiled, size_t bytes) HEXLOOM_LAMBDA {
        std::memcpy(strip + tiled, rows + plain, bytes);
    });
}

void untile_strip(const Matrices& matrices, const uint8_t* strip, uint8_t* rows) {
    for_each_field_of_strip(matrices, [=](size_t plain, size_t tiled, size_t bytes) HEXLOOM_LAMBDA {
        std::memcpy(rows + plain, strip + tiled, bytes);
    });
}

/// Calls visit(offset, bytes, is a strip) for the strips and remainder rows that have bytes between
/// `begin` and `end`. All three count from the start of the matrices.
template <class Visit>
void for_each_strip(const Matrices& matrices, uint64_t begin, uint64_t end, const Visit& visit) {
    const uint64_t strip = matrices.row_size() * tile_rows;
    const uint64_t matrix = matrices.matrix_size();
    for (uint64_t at = begin - begin % matrix % strip; at < std::min(end, matrices.bytes());) {
        const uint64_t bytes = std::min(strip, matrix - at % matrix);
        visit(at, bytes, bytes == strip);
        at += bytes;
    }
}

/// Gives some of the bytes of a strip's rows, from `first` on.
void untile_part(const Matrices& matrices, const uint8_t* strip, uint64_t first,
                 std::span<uint8_t> to) {
    const uint64_t row_size = matrices.row_size();
    if (to.size() == row_size * tile_rows) {
        untile_strip(matrices, strip, to.data());
        return;
    }
    const uint64_t block_bytes = info(matrices.type).bytes;
    uint64_t skipped = first % block_bytes;
    for (uint64_t at = first - skipped; !to.empty(); at += block_bytes, skipped = 0) {
        uint8_t block[largest_block_bytes];
        get_block(matrices.type, strip + at % row_size * tile_rows, at / row_size, block);
        const size_t count = std::min<size_t>(block_bytes - skipped, to.size());
        std::memcpy(to.data(), block + skipped, count);
        to = to.subspan(count);
    }
}

} // namespace

std::optional<Matrices> Matrices::of(const View& view) {
    if (!info(view.type).quantised() || !view.contiguous() || view.shape[1] < tile_rows ||
        view.elements() == 0) {
        return std::nullopt;
    }
    return Matrices{view.type, view.shape[0], view.shape[1], view.shape[2] * view.shape[3]};
}

Buffer::Buffer(std::unique_ptr<Memory> memory) : memory_(std::move(memory)), epoch_(next_epoch()) {}

std::span<const Buffer::Range> Buffer::ranges_in(uint64_t offset, uint64_t bytes) const {
    const auto first = std::ranges::upper_bound(ranges_, offset, {}, &Range::end);
    return {first,
            std::ranges::lower_bound(first, ranges_.end(), offset + bytes, {}, &Range::start)};
}

std::span<Buffer::Range> Buffer::ranges_in(uint64_t offset, uint64_t bytes) {
    const std::span<const Range> found = std::as_const(*this).ranges_in(offset, bytes);
    return std::span(ranges_).subspan(found.data() - ranges_.data(), found.size());
}

void Buffer::expect(const Matrices& matrices) {
    // A program may place tensors here again and again, but only so many fit at once.
    expected_ranges_ = std::min<uint64_t>(expected_ranges_ + 1, memory_->size() / plane_bytes);
    make_room(matrices);
}

void Buffer::make_room(const Matrices& matrices) {
    if (const size_t count = std::max<size_t>(ranges_.size(), expected_ranges_) + 1;
        count > ranges_.capacity()) {
        ranges_.reserve(2 * count);
    }
    if (const uint64_t bytes = matrices.row_size() * tile_rows; bytes > strip_bytes_) {
        strip_.reset(new uint8_t[bytes]); // its pages stay untouched until it is needed
        strip_bytes_ = bytes;
    }
}

Buffer::Range& Buffer::record(const Range& range) {
    epoch_ = next_epoch();
    return *ranges_.insert(std::ranges::upper_bound(ranges_, range.start, {}, &Range::start),
                           range);
}

void Buffer::rearrange(Range& range) {
    uint8_t* data = memory_->data() + range.start;
    for_each_strip(range.matrices, 0, UINT64_MAX, [&](uint64_t at, uint64_t bytes, bool is_strip) {
        if (is_strip) {
            std::memcpy(strip_.get(), data + at, bytes);
            (range.tiled ? untile_strip : tile_strip)(range.matrices, strip_.get(), data + at);
        }
    });
    range.untilings += range.tiled ? 1 : 0;
    range.tiled = !range.tiled;
    epoch_ = next_epoch();
}

void Buffer::read(uint64_t offset, std::span<uint8_t> to) const {
    const uint64_t end = offset + to.size();
    std::memcpy(to.data(), memory_->data() + offset, to.size());
    for (const Range& range : ranges_in(offset, to.size())) {
        const uint64_t start = range.start;
        const auto mend = [&](uint64_t at, uint64_t bytes, bool is_strip) {
            if (is_strip && range.tiled) {
                const uint64_t first = std::max(start + at, offset);
                untile_part(range.matrices, memory_->data() + start + at, first - start - at,
                            to.subspan(first - offset, std::min(start + at + bytes, end) - first));
            }
        };
        for_each_strip(range.matrices, std::max(offset, start) - start, end - start, mend);
    }
}

void Buffer::prepare_write(uint64_t offset, uint64_t bytes) {
    histories.note_write(offset, bytes);
    const std::span<Range> written = ranges_in(offset, bytes);
    if (written.empty()) {
        return;
    }
    for (Range& range : written) {
        if (range.tiled && (range.start < offset || range.end() > offset + bytes)) {
            rearrange(range);
        }
    }
    const auto first = ranges_.begin() + (written.data() - ranges_.data());
    ranges_.erase(first, first + std::ssize(written));
    epoch_ = next_epoch();
}

void Buffer::assume_tiled(uint64_t offset, const Matrices& matrices) {
    make_room(matrices);
    prepare_write(offset, matrices.bytes());
    record({offset, matrices, true});
}

void Buffer::write(uint64_t offset, std::span<const uint8_t> from) {
    prepare_write(offset, from.size());
    std::memcpy(memory_->data() + offset, from.data(), from.size());
}

void Buffer::fill(uint64_t offset, uint64_t bytes, uint8_t value) {
    prepare_write(offset, bytes);
    std::memset(memory_->data() + offset, value, bytes);
}

void Buffer::write_tiled(uint64_t offset, const Matrices& matrices, const uint8_t* from,
                         const std::function<void(uint64_t)>& progress) {
    assume_tiled(offset, matrices);
    uint8_t* to = memory_->data() + offset;
    for_each_strip(matrices, 0, UINT64_MAX, [&](uint64_t at, uint64_t bytes, bool is_strip) {
        if (is_strip) {
            // Its 32 rows are too many streams for a hardware prefetcher.
            for (uint64_t line = 0; line < bytes; line += 64) {
                __builtin_prefetch(from + at + line);
            }
            tile_strip(matrices, from + at, to + at);
        } else {
            std::memcpy(to + at, from + at, bytes);
        }
        if (progress) {
            progress(at + bytes);
        }
    });
}

bool Buffer::is_plain(uint64_t offset, uint64_t bytes) const {
    return ranges_in(offset, bytes).empty();
}

bool Buffer::has_tiles(uint64_t offset, uint64_t bytes) const {
    return std::ranges::any_of(ranges_in(offset, bytes), &Range::tiled);
}

bool Buffer::Range::suits(uint64_t offset, const View& view) const {
    const uint64_t inside = offset - start;
    // Without remainder rows, any run of strips is itself a tiled matrix.
    const bool any_strips = matrices.rows % tile_rows == 0 && view.shape[1] % tile_rows == 0;
    const uint64_t unit = any_strips ? matrices.row_size() * tile_rows : matrices.matrix_size();
    return view.type == matrices.type && view.shape[0] == matrices.columns && view.dense_rows() &&
           view.stride[1] == matrices.row_size() &&
           (any_strips || view.shape[1] == matrices.rows) && inside % unit == 0 &&
           (view.shape[2] == 1 || view.stride[2] % unit == 0) &&
           (view.shape[3] == 1 || view.stride[3] % unit == 0) &&
           inside + view.extent() <= matrices.bytes();
}

bool Buffer::is_tiled_as(uint64_t offset, const View& view) const {
    const std::span<const Range> found = ranges_in(offset, 1);
    return !found.empty() && found[0].tiled && found[0].suits(offset, view);
}

void Buffer::tile(uint64_t offset, const Matrices& matrices) {
    if (is_plain(offset, matrices.bytes())) {
        make_room(matrices);
        rearrange(record({offset, matrices, false}));
    }
}

void Buffer::keep_plain(uint64_t offset, uint64_t bytes) {
    for (Range& range : ranges_in(offset, bytes)) {
        range.misses = 0;
        if (range.tiled) {
            rearrange(range);
        }
    }
}

bool Buffer::misses_tiles(uint64_t offset, const View& view) const {
    const std::span<const Range> found = ranges_in(offset, 1);
    return !found.empty() && !found[0].tiled && found[0].suits(offset, view);
}

void Buffer::count_missed_tiles(uint64_t offset) { ++ranges_in(offset, 1)[0].misses; }

bool Buffer::are_tiles_due(uint64_t offset) const {
    const Range& range = ranges_in(offset, 1)[0];
    return !range.tiled && range.misses >= (range.untilings == 1 ? 1 : misses_worth_tiles);
}

void Buffer::tile_again(uint64_t offset) { rearrange(ranges_in(offset, 1)[0]); }

} // namespace hexloom
