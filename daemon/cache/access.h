/* Who may do what. Identity is what the kernel says of the socket's other end, and nothing else. */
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

/* An empty name is the peer's private namespace. False if the name cannot be a namespace's. */
bool namespace_from_name(Namespace *space, const char *name, const Peer *peer);

/* The peer's rights in that namespace. `own_uid` is the daemon's. */
unsigned access_rights(const Settings *settings, uid_t own_uid, const Peer *peer,
                       const Namespace *space);
