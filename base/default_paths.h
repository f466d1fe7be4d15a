/* Where daemons live by default, and how a path becomes a socket address. */
#pragma once

#include <sys/un.h>

#include "base/files.h"

#define SYSTEM_SOCKET "/run/oncecache/socket"
#define SYSTEM_STORE "/var/lib/oncecache"

/*
 * The folder of the user's own daemon: $XDG_CACHE_HOME/oncecache, or one under /var/tmp if that is
 * on a network or not writable. The socket lies beside the store and not in $XDG_RUNTIME_DIR, which
 * batch jobs lack and a logout removes; so one store has one socket, however the user came in.
 */
Status user_folder_find(char folder[PATH_MAX]);

/* Makes the folder, and fails if another user owns it. */
Status user_folder_make(const char *folder);

#define USER_SOCKET_NAME "socket"
#define USER_STORE_NAME "store"

/* Each works for paths longer than sun_path too, and returns -1 with errno set on failure. */
int socket_connect(int socket, const char *path);
int socket_bind(int socket, const char *path);
