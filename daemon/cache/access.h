/*
 * Who may do what in a namespace. A client's identity comes only from the kernel's credentials for
 * its socket, and never from anything that it sends.
 */
#pragma once

#include "daemon/cache/address.h"
#include "daemon/config/settings.h"

typedef struct Peer {
    uid_t uid;
    gid_t gid;
    pid_t pid;
    gid_t *groups; /* the supplementary ones */
    size_t group_count;
    bool on_admin_socket;
} Peer;

typedef enum Right {
    RIGHT_NONE = 0,
    RIGHT_READ = 1,
    RIGHT_PUBLISH = 2,    /* also to lease, reject, remove and pin */
    RIGHT_MAINTAIN = 4,   /* to compact and audit the store, which shows nobody's entries */
    RIGHT_ADMINISTER = 8, /* over every namespace */
} Right;

/* Lowers the name's case. An empty one is the peer's private namespace. False if it is invalid. */
bool namespace_from_name(Namespace *space, const char *name, const Peer *peer);

/* The peer's rights in that namespace, as a mask. `own_uid` is the daemon's. */
unsigned access_rights(const Settings *settings, uid_t own_uid, const Peer *peer,
                       const Namespace *space);
