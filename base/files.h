/* Operations on files and folders that more than one program needs. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/error.h"

/* snprintf() into a path, failing where that would cut it short. */
Status path_format(char path[PATH_MAX], const char *format, ...) PRINTF_LIKE(2);

/* Resolves against the current working folder. Does not follow links, and the path need not exist.
 */
Status path_absolute(char out[PATH_MAX], const char *path);

/* All but the last component: "." if there is none. `out` may be `path`. */
void path_parent(char out[PATH_MAX], const char *path);
const char *path_name(const char *path);

/* The path if it exists, or else its nearest parent that does. */
void path_existing(char out[PATH_MAX], const char *path);

/* Like `mkdir -p -m MODE`. */
Status folder_make(const char *path, mode_t mode);

#define BOOT_ID_SIZE sizeof "01234567-89ab-cdef-0123-456789abcdef"

/* Reads the kernel's random name for this boot of this machine. False if it is unknown. */
bool boot_id_read(char id[BOOT_ID_SIZE]);

/* How many descriptors this process may have open. */
uint64_t descriptor_limit(void);
/* How much this process may map (ulimit -v), or RLIM_INFINITY. */
uint64_t address_space_limit(void);

/*
 * Moves a new descriptor off 0, 1 and 2, where a program that has closed those would print into it.
 * Takes `fd`, which may be -1, and returns -1 on failure.
 */
int descriptor_past_stdio(int fd);

/* Writes all of it, or returns false with errno set. */
bool file_write_at(int fd, const void *data, size_t size, uint64_t offset);

/* Reads `fd` to its end, in pieces. `path` is for messages. */
typedef Status FileSink(void *context, const void *data, size_t size);
Status file_stream(int fd, const char *path, FileSink *sink, void *context);

#define REPLACEMENT_PREFIX ".oncecache-"

/* Writes a temporary file and renames it, so that a reader never sees a partly written one. */
typedef struct Replacement {
    int fd; /* -1 once it has ended */
    bool named;
    char path[PATH_MAX], temporary[PATH_MAX];
} Replacement;

Status replacement_begin(Replacement *replacement, const char *path, mode_t mode);
Status replacement_commit(Replacement *replacement);
/* Does nothing after a commit. */
void replacement_abandon(Replacement *replacement);

static inline void replacement_abandon_cleanup(Replacement *replacement) {
    replacement_abandon(replacement);
}
