#pragma once

namespace hexloom::npu {

/// The parts of a chip that Hexloom can do without. host/paths.cpp has a row for each.
struct Paths {
    bool qfloat = false;
    bool dma = false;
    bool bypass = false;      ///< DMA reads weights around the cache
    bool matrix_unit = false; ///< in F16. A session that is asked for both may grant only int8
    bool matrix_int8 = false;

    bool operator==(const Paths&) const = default;
};

} // namespace hexloom::npu
