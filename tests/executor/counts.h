#pragma once

// With STAND_IN_COUNTS, each call that runs batches appends its counts to that file, as lines of a
// name, a tab and a number. bench/npu/count.py adds them up.

#include <functional>

#include "targets/hexagon/protocol/protocol.h"

namespace hexloom::executor {

/// Makes the call, and gives its result.
uint32_t count_call(const npu::RunRequest& request, const std::function<uint32_t()>& call);

} // namespace hexloom::executor
