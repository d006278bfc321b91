#pragma once

// Numbers of Linux's interface that the headers of glibc 2.28's time lack. An older kernel refuses
// the calls, and their callers do without.

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#ifndef EROFS_SUPER_MAGIC_V1
#define EROFS_SUPER_MAGIC_V1 0xE0F5E1E2
#endif

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
