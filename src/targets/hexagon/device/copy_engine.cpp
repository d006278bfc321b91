#include "targets/hexagon/device/copy_engine.h"

#include "targets/hexagon/device/chip.h"
#include "targets/hexagon/device/setup.h"
#include "targets/hexagon/device/system.h"

namespace hexloom::npu {

void CopyEngine::configure(const uint8_t* vtcm, size_t vtcm_bytes) {
    vtcm_ = address_of(vtcm);
    vtcm_bytes_ = setup.paths.dma ? vtcm_bytes : 0;
    flags_[0] = setup.version >= first_with_destination_bypass ? Descriptor::destination_bypass : 0;
    flags_[1] = flags_[0] | (setup.paths.bypass ? Descriptor::source_bypass : 0);
    widest_field_ = setup.version >= first_with_wide_rows ? Descriptor::max_bytes : UINT16_MAX;
}

HEXLOOM_INLINE void CopyEngine::retire() {
    Descriptor& oldest = ring_[retired_++ % ring_size].descriptor;
    while ((__atomic_load_n(&oldest.control, __ATOMIC_ACQUIRE) & Descriptor::done) == 0) {
        dma_poll(oldest);
    }
}

HEXLOOM_INLINE void CopyEngine::push(const Descriptor& shape, uint32_t flags, const uint8_t* from,
                                     uint8_t* to) {
    if (pushed_ - retired_ == ring_size - 1) {
        retire();
    }
    const uint32_t number = pushed_++;
    Descriptor& next = ring_[number % ring_size].descriptor;
    next = {.control = shape.control | flags,
            .from = address_of(from),
            .to = address_of(to),
            .type = shape.type,
            .size = shape.size,
            .strides = shape.strides};
    dma_link(ring_[(number - 1) % ring_size].descriptor, next);
}

__attribute__((noinline)) void CopyEngine::copy_by_rows(const Piece& from, uint8_t* to,
                                                        size_t pitch, bool dma, uint32_t flags) {
    for (uint32_t row = 0; row < from.rows; ++row, to += pitch) {
        const uint8_t* source = from.data + row * from.stride;
        if (dma) {
            push(Descriptor::linear(from.row_bytes), flags, source, to);
        } else {
            __builtin_memcpy(to, source, from.row_bytes);
        }
    }
}

CopyTicket CopyEngine::start(const Piece& from, uint8_t* to, size_t pitch) {
    const bool inward = address_of(to) - vtcm_ < vtcm_bytes_;
    const bool outward = address_of(from.data) - vtcm_ < vtcm_bytes_;
    const uint32_t flags = inward ? flags_[from.clean ? 1 : 0] : 0;
    const RowCopy copy{from.rows, from.row_bytes, from.stride, pitch};
    const uint32_t fields = copy.row_bytes | copy.from_stride | copy.to_stride;
    const uint64_t bytes = uint64_t{copy.rows} * copy.row_bytes;
    const bool dma = inward != outward && bytes > 0 && copy.row_bytes <= Descriptor::max_bytes;
    const bool dense =
        copy.rows == 1 || (copy.from_stride == copy.row_bytes && pitch == copy.row_bytes);
    if (dma && dense && bytes <= Descriptor::max_bytes) {
        push(Descriptor::linear(static_cast<uint32_t>(bytes)), flags, from.data, to);
    } else if (dma && fields <= widest_field_ && copy.rows <= UINT16_MAX && copy.from_stride != 0 &&
               copy.to_stride != 0) {
        push(fields <= UINT16_MAX ? Descriptor::of_rows(copy) : Descriptor::of_wide_rows(copy),
             flags, from.data, to);
    } else {
        copy_by_rows(from, to, pitch, dma, flags);
    }
    return pushed_;
}

uint32_t CopyEngine::finish(CopyTicket ticket) {
    while (static_cast<int32_t>(ticket - retired_) > 0) {
        retire();
    }
    return ++finishes_;
}

} // namespace hexloom::npu
