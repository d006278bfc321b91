#include "host/runtime/engines.h"

#include <cmath>

#include "diagnostics/log.h"

namespace hexloom {

void Engines::give_up_npu(const Error& reason) {
    if (has_npu_.exchange(false)) {
        log(LogLevel::Warning, "the NPU is no longer used, and the host's cores take its work: {}",
            reason.message);
    }
}

Result<> Engines::health() const {
    if (owner_.is_inherited()) {
        return error("the NPU and its memory stay with the process that opened it, and this is the "
                     "child of a fork");
    }
    if (!is_memory_safe_) {
        return error(
            "the NPU has fallen silent and cannot be stopped, so it may still write to the "
            "model's memory; start the program again");
    }
    return Done{};
}

bool Engines::keeps_to_npu() const { return has_npu_ && std::isinf(costs.npu_allowance); }

} // namespace hexloom
