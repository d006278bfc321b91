#pragma once

#include <filesystem>

#include "os/library.h"

namespace hexloom::npu {

/// Loads libcdsprpc.so: from where the system's loader finds it, else from the vendor's folder.
Result<os::LoadedLibrary> open_fastrpc_library(const std::filesystem::path& vendor_folder);

} // namespace hexloom::npu
