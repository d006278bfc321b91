#pragma once

#include "support/backend.h"

namespace hexloom::test {

/// A device library, such as "v73" or "scalar", on the stand-in.
Target shipped_library(const std::string& name);

} // namespace hexloom::test
