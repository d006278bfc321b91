#pragma once

#include "support/backend.h"

namespace hexloom::test {

/// A device library, such as "v73" or "scalar", on the stand-in's chip of that version.
Target shipped_library(const std::string& name);

} // namespace hexloom::test
