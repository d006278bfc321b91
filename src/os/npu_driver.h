#pragma once

// Where each system keeps FastRPC, the NPU's driver, and what it asks of a device library.

#include "os/library.h"

namespace hexloom::os {

/// `vendor_folder` is the option of that name. The error says what to do.
Result<LoadedLibrary> open_fastrpc_library(const std::filesystem::path& vendor_folder);

/// Why the NPU may have refused a device library: the first step of signing it that the user has
/// not taken. Empty where a system asks for no signature.
std::string missing_signing_step(const std::filesystem::path& device_library);

} // namespace hexloom::os
