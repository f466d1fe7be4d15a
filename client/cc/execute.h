#pragma once

#include "client/cc/context.h"

/*
 * Replays a hit, or compiles and publishes. Needs `ctx->deps`. Returns the exit status, or an error
 * if the caller still has to run the compiler.
 */
int result_get(CcContext *ctx);
