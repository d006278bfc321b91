#include "host/kernels/work.h"

#include "batch/plans/hmx.h"

namespace hexloom {

Region ScratchLayout::take(const char* name, uint64_t bytes) {
    bytes = align_up(bytes, region_alignment);
    const Region region{static_cast<uint32_t>(bytes_), static_cast<uint32_t>(bytes)};
    if (bytes > 0) {
        entries_.push_back({name, bytes_, bytes});
    }
    bytes_ += bytes;
    return region;
}

Region ScratchLayout::take_tiles(uint64_t tiles) {
    may_spill_ = false;
    return take("matrix tiles", (tiles + 1) * matrix_tile_bytes); // one for the alignment
}

Region ScratchLayout::take_stream(const Machine& machine, uint64_t rows, uint64_t row_bytes) {
    return take("stream", machine.dma ? 2 * rows * align_up(row_bytes, region_alignment) : 0);
}

} // namespace hexloom
