/*
 * Keeps a second daemon out of a store on a file system that is not known to be local. There,
 * flock() may exclude only the processes that use the same mount, so the daemon also keeps a file
 * in the folder that names its host, boot and mount, and removes that when it stops.
 *
 * A file that is there already is taken over only if its daemon must have ended: it names this
 * mount, whose lock we hold, or an earlier boot of this host.
 */
#pragma once

#include "base/error.h"

/* Call this with the folder locked. On a disk that takes no writes, it is OK without `*claimed`. */
Status owner_claim(int folder_fd, bool *claimed);
void owner_release(int folder_fd);

/* Removes any host's file, when the user has promised that no other host uses the folder. */
Status owner_forget(const char *folder);
