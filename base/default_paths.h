/* Where daemons live by default, and how a path becomes a socket address. */
#pragma once

#include <sys/un.h>

#include "base/files.h"

#define SYSTEM_SOCKET "/run/oncecache/socket"
#define SYSTEM_STORE "/var/lib/oncecache"

/*
 * The folder of the user's own daemon: $XDG_CACHE_HOME/oncecache, or else one under /var/tmp or
 * /tmp. It is always on a file system known to be local, so that two hosts never write one store,
 * and the result is E_UNAVAILABLE if there is none. The socket lies beside the store and not in
 * $XDG_RUNTIME_DIR, which batch jobs lack and a logout removes; so one store has one socket,
 * however the user came in.
 */
Status user_folder_find(char folder[PATH_MAX]);

typedef struct FolderChoice {
    char folder[PATH_MAX];
    char passed_over[ERROR_MESSAGE_SIZE]; /* why no earlier candidate was chosen; may be empty */
    char left_behind[PATH_MAX]; /* a store that an earlier version made in one of those, or empty */
} FolderChoice;

/* user_folder_find(), with its reasons. */
Status user_folder_choose(FolderChoice *choice);

/* Whether user_folder_find() would take this folder, if the environment named it. */
bool user_folder_is_usable(const char *folder);

/* Makes the folder, and fails if another user owns it. */
Status user_folder_make(const char *folder);

#define USER_SOCKET_NAME "socket"
#define USER_STORE_NAME "store"

/* Each works for paths longer than sun_path too, and returns -1 with errno set on failure. */
int socket_connect(int socket, const char *path);
int socket_bind(int socket, const char *path);
