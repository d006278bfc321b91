#pragma once

#include <cstdint>

namespace hexloom::executor {

/// Passes the stand-in's calls to a library's entry point, until the stand-in is gone. With an
/// entry point of 0, it answers that the loader refuses the library.
void serve(uint32_t entry);

} // namespace hexloom::executor
