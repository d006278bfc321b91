#pragma once

// Access lists, as far as they stand for POSIX's permissions. A file is either private, with a list
// of its own that names only its user (0600), or has the list of its folder (0644).

#include "os/windows/win32.h"

namespace hexloom::os::win32 {

/// For a new file or folder. Null, which gives it its folder's list, unless `permissions` allow
/// others nothing.
SECURITY_ATTRIBUTES* security_for(uint32_t permissions);

/// Fills in `permissions`, and `owner`: 0 for this process's user, else 1. The handle needs
/// READ_CONTROL. It allocates nothing.
void read_security(HANDLE file, FileStatus& status);

/// The handle needs READ_CONTROL and WRITE_DAC.
void write_security(HANDLE file, uint32_t permissions);

} // namespace hexloom::os::win32
