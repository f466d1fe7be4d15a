/* AUTO() for the handles of the public API, without their private definitions. */
#pragma once

#include <oncecache/oncecache.h>

#include "base/cleanup.h"

DEFINE_CLEANUP(oncecache_client *, oncecache_client_free)
DEFINE_CLEANUP(oncecache_key *, oncecache_key_free)
DEFINE_CLEANUP(oncecache_entry *, oncecache_entry_free)
DEFINE_CLEANUP(oncecache_draft *, oncecache_draft_free)
DEFINE_CLEANUP(oncecache_lease *, oncecache_lease_free)
DEFINE_CLEANUP(oncecache_fatbin *, oncecache_fatbin_free)
