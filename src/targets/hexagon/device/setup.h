#pragma once

#include "targets/hexagon/protocol/protocol.h"

namespace hexloom::npu {

/// What holds for a whole session.
struct Setup {
    uint32_t version; ///< of the chip, such as 73; the library may be built for an earlier one
    Paths paths;

    /// The matrix unit of v68 and v69: see docs/matrix-unit.md.
    [[nodiscard]] bool has_early_unit() const { return version < 73; }
};

inline constinit Setup setup{};

} // namespace hexloom::npu
