/*
 * A client: its settings, its idle links, and what it has told the user. Each operation borrows a
 * link of its own, so threads never wait for each other.
 */
#pragma once

#include "client/lib/connection.h"
#include "client/lib/handles.h"

/* Each is logged once per client. */
typedef enum Notice {
    NOTICE_ALWAYS,
    NOTICE_ENVIRONMENT,
    NOTICE_UNAVAILABLE,
    NOTICE_FETCH_FAILED,
    NOTICE_PUBLISH_FAILED,
    NOTICE_DEADLINE,
    NOTICE_HOLDERS_DIED,
    NOTICE_REJECTED,
    NOTICE_READ_ONLY,
    NOTICE_DUMPS,
    NOTICE_LOAD_FAILED,
} Notice;

struct oncecache_client {
    atomic_uint references;
    Endpoint endpoint;
    uint64_t wait_ms;
    char token[WORD_MAX + 1];
    bool traced;
    oncecache_log_fn *log;
    void *log_user;
    Failure environment; /* a bad variable, kept until there is a log to tell */

    atomic_uint logged;
    _Atomic uint64_t backoff_until; /* after a silence */
    DaemonConn *idle;               /* under library_lock() */
    unsigned idle_count;
};

oncecache_client *client_ref(oncecache_client *client);

/* Leaves error_message() as it is. */
void client_log_once(oncecache_client *client, Notice notice, oncecache_log_level level,
                     const char *format, ...) PRINTF_LIKE(4);

/* Gives the status that callers see for an internal one, and remembers a silence. */
Status client_map_error(oncecache_client *client, Status status);

/* An idle link that is still good, or a new one. */
Status client_acquire(oncecache_client *client, DaemonConn **conn);
/* Borrows a link and sends on it, which finds a lost one without a system call of its own. */
Status client_send(oncecache_client *client, const Pb__Request *request, DaemonConn **conn);
/* Keeps the link if it is between requests, else closes it. Accepts NULL. */
void client_release(oncecache_client *client, DaemonConn *conn);

/* Closes the idle links, for a client that no other thread uses. */
void client_disconnect(oncecache_client *client);

/* One request and its reply, on a borrowed link. */
Status client_call(oncecache_client *client, Pb__Request *request, Frame *reply);

#define REQUIRE(argument)                                                                          \
    do {                                                                                           \
        if (!(argument))                                                                           \
            return error_set(ONCECACHE_E_INVALID, "%s: `" #argument "` is NULL", __func__);        \
    } while (0)
