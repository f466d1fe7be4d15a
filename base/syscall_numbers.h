/*
 * <sys/syscall.h>, with the calls that are newer than the headers of Linux 4.18. A program built
 * with those headers also runs on new kernels, so it must know these calls. Since Linux 5.1, a new
 * call has the same number on every architecture but Alpha and MIPS.
 */
#pragma once

#include <sys/syscall.h>

#ifndef SYS_io_uring_setup
#define SYS_io_uring_setup 425
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef SYS_openat2
#define SYS_openat2 437
#endif
#ifndef SYS_faccessat2
#define SYS_faccessat2 439
#endif
