/* The names that the library shares with `oncecache run --verify` and `oncecache explain`. */
#pragma once

/* The share of hits to verify, as fraction_parse() reads it. */
#define VERIFY_VARIABLE "ONCECACHE_VERIFY"
/* Names a file that `run --verify` has made. Any worker that finds a difference marks that file. */
#define DIFFERENCE_FILE_VARIABLE "ONCECACHE_DIFFERENCE_FILE"

/* The auxiliary entry that holds both versions. It stays on this host, like the miss log. */
#define VERSIONS_NAME_PREFIX "..verify "
#define VERSION_CACHED "cached"
#define VERSION_FRESH "fresh"
