/* nvrtcCompileProgram(), through the cache. */
#pragma once

#include "client/nvrtc/program.h"

/* Returns what NVRTC would. After a hit, the program has it, and NVRTC has compiled nothing. */
int program_compile(oncecache_client *client, Program *program);

/* Has NVRTC compile the program with its options, as if there were no cache. */
int program_compile_plainly(const Program *program);
