/*
 * What functions return. A Status is one of the public oncecache_status values, or one of the
 * internal ones below, which never reach the library's caller. Each has one meaning.
 * Negative ones are errors, and come with a message (see error.h). The rest are expected outcomes.
 */
#pragma once

#include <oncecache/oncecache.h>

typedef int Status;

/* Far from the public values, so that those can grow. */
enum {
    STATUS_CONFLICT = 100, /* the cell changed after it was read, so read it and try again */
    STATUS_UNSUPPORTED,    /* the engine does not have this feature */
    STATUS_STOP,           /* a visitor wants no more items */
    STATUS_UNRECOGNIZED,   /* the bytes are not in a format that the reader knows */
    STATUS_HELP,           /* the command line asks for help */
    STATUS_DECLINED,       /* the user answered no */
    STATUS_NO_DAEMON,      /* no daemon answers, and the user has been told already */

    STATUS_DESCRIPTOR_LOST = -100, /* a descriptor was sent, but the receiver had none free */
    STATUS_SILENT = -101,          /* the daemon is there, but does not answer */
    STATUS_DAMAGED = -102,         /* stored bytes are missing, or fail their digest */
    STATUS_MAP_FULL = -103,        /* LMDB found no run of free pages */
    STATUS_NO_ROOM = -104,         /* store.max_size or store.min_free leaves no space */
    STATUS_LOCAL_FAULT = -105,     /* a transfer failed on this host, and not in the engine */
    STATUS_STUCK = -106, /* the daemon sends heartbeats, but does not finish the request */
};

/* The public status that stands for an internal error. Any other is returned as it is. */
static inline oncecache_status status_public(Status status) {
    switch (status) {
    case STATUS_DESCRIPTOR_LOST:
        return ONCECACHE_E_PROTOCOL;
    case STATUS_SILENT:
    case STATUS_STUCK:
        return ONCECACHE_E_UNAVAILABLE;
    case STATUS_DAMAGED:
    case STATUS_MAP_FULL:
    case STATUS_NO_ROOM:
        return ONCECACHE_E_STORE;
    case STATUS_LOCAL_FAULT:
        return ONCECACHE_E_SYSTEM;
    default:
        return (oncecache_status)status;
    }
}
