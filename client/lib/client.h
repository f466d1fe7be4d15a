/*
 * A client: its settings, its pool of idle connections, and which warnings it has logged. Each
 * operation acquires a connection for itself, so threads never wait for each other.
 */
#pragma once

#include "client/lib/connection.h"
#include "client/lib/handles.h"

/* The kinds of log message. Each but NOTICE_ALWAYS is logged once per client. */
typedef enum Notice {
    NOTICE_ALWAYS,
    NOTICE_ENVIRONMENT,
    NOTICE_STALL,
    NOTICE_UNAVAILABLE,
    NOTICE_FETCH_FAILED,
    NOTICE_PUBLISH_FAILED,
    NOTICE_DEADLINE,
    NOTICE_HOLDERS_DIED,
    NOTICE_REJECTED,
    NOTICE_READ_ONLY,
    NOTICE_DUMPS,
    NOTICE_LOAD_FAILED,
    NOTICE_COUNT,
} Notice;

_Static_assert(NOTICE_COUNT <= 32, "each kind has a bit in `logged`");

struct oncecache_client {
    atomic_uint references;
    Endpoint endpoint;
    uint64_t wait_ms;
    uint64_t slow_compile_ms; /* from which on an uncached program is logged */
    char token[WORD_MAX + 1];
    bool traced;
    uint64_t verify_share; /* of FRACTION_WHOLE; 0 unless the job verifies its hits */
    oncecache_log_fn *log;
    void *log_user;
    Failure environment; /* a bad variable, logged on first use, when the log is set */

    atomic_uint logged;
    atomic_bool note_unanswered;
    /* After a timeout, no request is made until `probe` is answered, or else before this time. */
    _Atomic uint64_t backoff_until;
    DaemonConn *probe, *idle; /* under library_lock() */
    unsigned idle_count;
};

oncecache_client *client_ref(oncecache_client *client);

/*
 * Logs the message, unless this client has logged its kind before, or another process of the job
 * has logged the same cause. Preserves error_message().
 */
void client_log_once(oncecache_client *client, Notice notice, oncecache_log_level level,
                     const char *format, ...) PRINTF_LIKE(4);

/* Turns an internal status into a public one. After a timeout, it also starts the backoff. */
Status client_map_error(oncecache_client *client, Status status);

/* Counts an event that the daemon did not see, for the job and for the next Hello. */
void client_count(oncecache_client *client, ClientCounter counter);
/* Sends the daemon any counts that it has not had yet. Waits for a moment at most. */
void client_report(oncecache_client *client);

/* Gives an idle connection that is still open, or else a new one. */
Status client_acquire(oncecache_client *client, DaemonConn **conn);
/*
 * Sends `request` on `*conn`, which it acquires if that is NULL. A closed idle connection shows as
 * a failed send, which saves the poll() of client_acquire(). PENDING means that the handshake was
 * not done at `until`, and the call must be repeated. The caller releases `*conn`, even after an
 * error.
 */
Status client_send(oncecache_client *client, const Pb__Request *request, uint64_t until,
                   DaemonConn **conn);
/* Returns the connection to the pool, or closes it if it is in mid-request. Accepts NULL. */
void client_release(oncecache_client *client, DaemonConn *conn);

/* Closes the idle connections. */
void client_disconnect(oncecache_client *client);

/* Sends one request on a pooled connection, and waits for the reply. Returns a public status. */
Status client_call(oncecache_client *client, Pb__Request *request, Frame *reply);
/*
 * For a request that only informs. It outlasts no stall, and does not make the client give up on
 * the daemon. After one has got no answer, the rest are SKIPPED until another request does.
 */
Status client_note(oncecache_client *client, Pb__Request *request);
/* Like client_call(), for a reply that must be of that kind: OK, or MISS if the daemon says so. */
Status query(oncecache_client *client, Pb__Request *request, Pb__Reply__BodyCase kind,
             Frame *reply);
/* The same, for a request that cannot miss. */
Status query_always(oncecache_client *client, Pb__Request *request, Pb__Reply__BodyCase kind,
                    Frame *reply);

/* Returns E_INVALID from the calling function if a pointer argument is NULL. */
#define REQUIRE(argument)                                                                          \
    do {                                                                                           \
        if (!(argument))                                                                           \
            return error_set(ONCECACHE_E_INVALID, "%s: `" #argument "` is NULL", __func__);        \
    } while (0)
