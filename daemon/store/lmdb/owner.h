/*
 * Keeps a second daemon out of a store on a file system that is not known to be local. There,
 * flock() may exclude only the processes that use the same mount, so the daemon also keeps a file
 * in the folder that names its host, boot and mount, and removes that when it stops.
 *
 * A file that is there already is taken over only if its daemon must have ended: it names this
 * mount, whose lock we hold, or an earlier boot of this host. Two hosts can have the same name, so
 * the owner rewrites the file every second, and the second case first watches it for a while.
 */
#pragma once

#include "base/error.h"

typedef struct OwnerClaim OwnerClaim;

/* Call this with the folder locked. On a disk that takes no writes, it is OK without a claim. */
Status owner_claim(int folder_fd, OwnerClaim **claim);
/* Accepts NULL. */
void owner_release(OwnerClaim *claim);

/* Removes any host's file, when the user has promised that no other host uses the folder. */
Status owner_forget(const char *folder);
