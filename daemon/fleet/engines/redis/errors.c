#include "daemon/fleet/engines/redis/errors.h"

#include <string.h>

#define IS_CLUSTER "is part of a cluster; name a single server in fleet.url"
#define WRONG_PASSWORD "refuses the password; check fleet.password_file, and the user in fleet.url"
#define NO_PASSWORD "has no password; unset fleet.password_file, or give the server one"
#define NO_RIGHT "denies this user a command, key or channel; see the ACL in docs/fleet.md"

/* By how the error starts. */
static const struct {
    const char *start;
    Status status;
    const char *advice;
} known_errors[] = {
    {"NOAUTH", ONCECACHE_E_DENIED, "wants a password; name a file with it in fleet.password_file"},
    {"WRONGPASS", ONCECACHE_E_DENIED, WRONG_PASSWORD},
    {"ERR invalid password", ONCECACHE_E_DENIED, WRONG_PASSWORD},
    {"ERR AUTH", ONCECACHE_E_DENIED, NO_PASSWORD},
    {"ERR Client sent AUTH", ONCECACHE_E_DENIED, NO_PASSWORD},
    {"NOPERM", ONCECACHE_E_DENIED, NO_RIGHT},
    {"ERR ACL failure", ONCECACHE_E_DENIED, NO_RIGHT},
    {"ERR The user executing the script", ONCECACHE_E_DENIED, NO_RIGHT},
    {"DENIED", ONCECACHE_E_DENIED,
     "is in protected mode; give it a password, and name a file with that in fleet.password_file"},
    {"READONLY", ONCECACHE_E_DENIED,
     "is a replica; name the primary in fleet.url, or set fleet.read_only"},
    {"OOM", ONCECACHE_E_LIMIT,
     "is full; raise its maxmemory, or set its maxmemory-policy to volatile-lru"},
    {"MISCONF", ONCECACHE_E_LIMIT, "cannot save to its disk; make room, or turn saving off"},
    {"LOADING", ONCECACHE_E_UNAVAILABLE, "is still loading its data; it will be tried again"},
    {"BUSY", ONCECACHE_E_UNAVAILABLE, "is busy with someone's script; it will be tried again"},
    {"MASTERDOWN", ONCECACHE_E_UNAVAILABLE, "is a replica that has lost its primary"},
    {"NOREPLICAS", ONCECACHE_E_UNAVAILABLE, "has too few replicas to take writes"},
    {"ERR max number of clients", ONCECACHE_E_UNAVAILABLE,
     "has too many connections; raise its maxclients"},
    {"ERR DB index", ONCECACHE_E_INVALID, "has no database of the number in fleet.url"},
    {"ERR SELECT is not allowed", ONCECACHE_E_INVALID, IS_CLUSTER},
    {"MOVED", ONCECACHE_E_INVALID, IS_CLUSTER},
    {"ASK", ONCECACHE_E_INVALID, IS_CLUSTER},
    {"CROSSSLOT", ONCECACHE_E_INVALID, IS_CLUSTER},
    {"CLUSTERDOWN", ONCECACHE_E_INVALID, IS_CLUSTER},
};

Status redis_reply_error(const char *server, const char *command, const Reply *reply) {
    if (reply->type != REDIS_REPLY_ERROR)
        return error_set(ONCECACHE_E_PROTOCOL, "%s answers %s as no Redis would", server, command);
    for (size_t i = 0; i < COUNT_OF(known_errors); i++)
        if (strncmp(reply->str, known_errors[i].start, strlen(known_errors[i].start)) == 0)
            return error_set(known_errors[i].status, "%s %s (%s, on %s)", server,
                             known_errors[i].advice, known_errors[i].start, command);
    /* A server that does not know a command quotes its arguments. */
    if (strcmp(command, "AUTH") == 0)
        return error_set(ONCECACHE_E_DENIED, "%s " WRONG_PASSWORD, server);
    return error_set(ONCECACHE_E_PROTOCOL, "%s refuses %s: %.200s", server, command, reply->str);
}
