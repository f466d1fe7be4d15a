/*
 * Fetches a precompiled header only if something will be compiled with it. It can be hundreds of
 * megabytes, and a hit on a compile that uses it needs only its digest.
 *
 * With ONCECACHE_CC_DEFER_HEADER, a hit on the header writes a stub beside the output's path, and
 * no output. A later call checks that the header's inputs are unchanged, and then checks its own
 * manifest as if the header were there with the stub's digest.
 * Before it runs a probe or the compiler, it repeats the header's command to get the real file.
 *
 * A real file always wins over a stub. Without the file, gcc reads the header's text, so a compile
 * that ignores the stub is only slower.
 */
#pragma once

#include "client/cc/context.h"
#include "client/lib/handles.h"

/* Whether this call precompiles a header, and may answer a hit with a stub. */
bool deferred_header_is_allowed(const CcContext *ctx);

bool deferred_header_has_stub(const CcContext *ctx);
Status deferred_header_write_stub(CcContext *ctx, const oncecache_entry *entry);

/* Sets `ctx->deferred` if the header of an -include has a stub and no precompiled file. */
void deferred_header_find(CcContext *ctx);

/*
 * Gets the real file from the cache, or builds it again, and clears `ctx->deferred`. If that
 * fails, there is no file. Returns false if nothing was deferred.
 */
bool deferred_header_fetch(CcContext *ctx);
