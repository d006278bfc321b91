#include "host/runtime/buffer.h"

#include <atomic>
#include <cstring>

#include "batch/tiling.h"

namespace hexloom {
namespace {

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

void permute_in_place(const Matrices& matrices, uint8_t* data,
                      void (*permute)(const Matrices&, const uint8_t*, uint8_t*)) {
    std::vector<uint8_t> copy(matrices.row_size() * tile_rows);
    for_each_strip(matrices, 0, UINT64_MAX, [&](uint64_t at, uint64_t bytes, bool is_strip) {
        if (is_strip) {
            std::memcpy(copy.data(), data + at, bytes);
            permute(matrices, copy.data(), data + at);
        }
    });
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

Buffer::Ranges::const_iterator Buffer::first_after(uint64_t offset) const {
    const auto next = ranges_.upper_bound(offset);
    if (next == ranges_.begin()) {
        return next;
    }
    const auto before = std::prev(next);
    return before->first + before->second.matrices.bytes() > offset ? before : next;
}

void Buffer::record(uint64_t offset, Range range) {
    ranges_[offset] = range;
    epoch_ = next_epoch();
}

void Buffer::read(uint64_t offset, std::span<uint8_t> to) const {
    const uint64_t end = offset + to.size();
    std::memcpy(to.data(), memory_->data() + offset, to.size());
    std::vector<uint8_t> rows;
    for (auto it = first_after(offset); it != ranges_.end() && it->first < end; ++it) {
        const uint64_t start = it->first;
        const Range& range = it->second;
        const auto mend = [&](uint64_t at, uint64_t bytes, bool is_strip) {
            if (is_strip && range.tiled) {
                rows.resize(bytes);
                untile_strip(range.matrices, memory_->data() + start + at, rows.data());
                const uint64_t first = std::max(start + at, offset);
                std::memcpy(&to[first - offset], &rows[first - start - at],
                            std::min(start + at + bytes, end) - first);
            }
        };
        for_each_strip(range.matrices, std::max(offset, start) - start, end - start, mend);
    }
}

void Buffer::untile(uint64_t offset, const Matrices& matrices) {
    permute_in_place(matrices, memory_->data() + offset, untile_strip);
}

void Buffer::prepare_write(uint64_t offset, uint64_t bytes) {
    histories.note_write(offset, bytes);
    for (auto it = first_after(offset); it != ranges_.end() && it->first < offset + bytes;) {
        const auto& [start, range] = *it;
        if (range.tiled && (start < offset || start + range.matrices.bytes() > offset + bytes)) {
            untile(start, range.matrices);
        }
        it = ranges_.erase(it);
        epoch_ = next_epoch();
    }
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
    prepare_write(offset, matrices.bytes());
    record(offset, {matrices, true});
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
    const auto other = first_after(offset);
    return other == ranges_.end() || other->first >= offset + bytes;
}

bool Buffer::has_tiles(uint64_t offset, uint64_t bytes) const {
    for (auto it = first_after(offset); it != ranges_.end() && it->first < offset + bytes; ++it) {
        if (it->second.tiled) {
            return true;
        }
    }
    return false;
}

bool Buffer::is_tiled_as(uint64_t offset, const View& view) const {
    const auto found = first_after(offset);
    if (found == ranges_.end() || found->first > offset || !found->second.tiled) {
        return false;
    }
    const Matrices& matrices = found->second.matrices;
    const uint64_t inside = offset - found->first;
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

void Buffer::tile(uint64_t offset, const Matrices& matrices) {
    if (is_plain(offset, matrices.bytes())) {
        record(offset, {matrices, false}); // so that running out of memory leaves the map true
        permute_in_place(matrices, memory_->data() + offset, tile_strip);
        record(offset, {matrices, true});
    }
}

void Buffer::keep_plain(uint64_t offset, uint64_t bytes) {
    for (auto it = first_after(offset); it != ranges_.end() && it->first < offset + bytes; ++it) {
        if (it->second.tiled) {
            untile(it->first, it->second.matrices);
            record(it->first, {it->second.matrices, false});
        }
    }
}

} // namespace hexloom
