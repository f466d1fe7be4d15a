/* The names of cells and blobs, which every engine keeps apart in the same way. */
#pragma once

#include "daemon/fleet/engines/engine.h"

#define CELL_FOLDER "cell/"
#define BLOB_FOLDER "blob/"

/* Such a name needs no quoting in a URL, in XML or in a pattern. It may be empty, as a prefix is.
 */
bool name_is_valid(const char *name, size_t length);
Status name_check(const char *name);
/* Of one that is to be written. */
Status cell_check(const char *name, size_t size);

/* The name in `key`, if that is `start` and a name. The key comes from a server. */
bool name_from_key(char name[ENGINE_NAME_SIZE], const char *start, const char *key, size_t length);

/* Keeps a name for find(), if it has the prefix and is new. Returns whether there are two now. */
bool names_add(char names[2][ENGINE_NAME_SIZE], const char *prefix, const char *name);
