/* oncecache cc: stands in front of nvcc, gcc or clang. */
#include "client/cli/command.h"

#include "client/cli/child.h"

static int cc(Invocation *invocation) {
    Ending ending;

    (void)oncecache_count_uncached(invocation->client, "cc.unknown_compiler");
    TRY(child_run(invocation->operands, &ending));
    return child_end_alike(ending.wait_status);
}

const Command cc_command = {
    .name = "cc",
    .operands = "COMPILER ARGUMENT...",
    .operand_count = OPERANDS_ARE_COMMAND,
    .summary = "Run nvcc, gcc or clang through the cache",
    .details = "What it does not fully understand runs uncached, and is counted.",
    .example = "oncecache cc nvcc -cubin -arch=sm_90 -o k.cubin k.cu",
    .run = cc,
};
