/* Checks the files that an archive had for one entry against that entry's entry.json. */
#pragma once

#include "client/lib/draft.h"
#include "client/lib/key.h"

/*
 * Checks that the draft has exactly the parts that are described, with their digests; then
 * completes it, and gives the key. `*key` may be set after an error too, for its name.
 */
Status entry_json_apply(const char *text, size_t size, const char *hex, oncecache_draft *draft,
                        oncecache_key **key);
