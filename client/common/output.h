/* Writing a part to a file, so that a reader sees the old file or the whole new one. */
#pragma once

#include "client/lib/entry.h"

/* "-" is standard output. A device or a pipe is written in place, and a link is replaced. */
Status output_write_part(const char *path, const oncecache_entry *entry, const char *name);

/* Replaces whatever is at `path`, even a link. */
Status output_replace(const char *path, const void *data, size_t size, bool executable);

/* Writes all of it. `path` is for messages. */
Status output_write_fd(int fd, const char *path, const char *data, size_t size);
