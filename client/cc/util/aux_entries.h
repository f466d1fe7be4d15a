/*
 * Entries that the wrapper keeps for itself: manifests, the digests of large files, and what a
 * result is bound to. Their names start with '.', which keeps them out of the counters.
 */
#pragma once

#include "client/cc/util/strlist.h"
#include "client/lib/entry.h"
#include "client/lib/lease.h"

/* `kind` and `subject` make the name, and `kind` and `facts` the key. A `kind` that starts with a
 * dot stays on this host. */
Status aux_key_make(Arena *arena, const char *kind, const char *subject, StrList key_parts,
                    oncecache_key **key);

/* Ends `lease`; or, with none, publishes in place of `replaced`, if given. A failure costs only
 * time. */
void aux_publish(oncecache_client *client, const oncecache_key *key, oncecache_lease *lease,
                 const oncecache_entry *replaced, Bytes content);

/* Empty if there is no such part. */
Bytes entry_bytes(const oncecache_entry *entry, const char *part);

/* Names this boot of this machine, for notes that hold nowhere else. NULL if it is unknown. */
const char *boot_id(void);

/* SHA-256, in hex. */
Status digest_text(Arena *arena, Bytes bytes, const char **hex);
