/* One connection to the daemon. After its handshake, it carries one request at a time. */
#pragma once

#include "client/lib/atfork.h"
#include "client/lib/endpoint.h"
#include "proto/frame.h"
#include "wire.pb-c.h"

/* The socket's receive timeout. A blocking read is quicker than poll(), which is used after it. */
#define BLOCKING_READ_MS 20

typedef enum ConnStage {
    CONN_CONNECTING,
    CONN_STARTING, /* it waits for the user's own daemon to start */
    CONN_GREETING,
    CONN_READY,
} ConnStage;

typedef struct DaemonConn {
    const Endpoint *endpoint; /* must outlive the connection */
    DaemonState *daemon;
    GuardedFd socket;
    char *path;
    uid_t uid; /* the effective uid at connect(), which is the one that the daemon sees */
    unsigned generation;

    /* The handshake. The caller may change the first two before it begins. */
    bool may_start; /* it may start the user's own daemon */
    bool reports;   /* its Hello takes the counts that are unreported */
    bool ran_starter;
    ConnStage stage;
    int starter; /* from starter_spawn(), or -1 */
    unsigned reported[CLIENT_COUNTER_COUNT];
    char *admin_socket; /* from the daemon's Welcome; empty if it has none */
    char scope[ONCECACHE_SCOPE_SIZE];

    /* For the caller to set. */
    const atomic_bool *cancelled; /* or NULL; if set, a wait ends only when this is true */
    bool impatient;               /* nothing is lost if the open request gets no reply */

    FrameReader reader;
    bool sends_bytes; /* the daemon could not use a descriptor of ours */
    uint64_t last_activity_at;
    uint64_t grace_until;  /* see daemon_conn_check_silence() */
    uint64_t heartbeat_at; /* of the open request's last heartbeat, or of its start */
    uint64_t busy_ms;      /* how long the daemon has worked on the open request */
    bool may_be_slow;      /* the open request has no time limit */
    bool broken;           /* in mid-request, or after a fatal error: not reusable */
    unsigned spin_pause, spins_to_skip;
    struct DaemonConn *next;
} DaemonConn;

#define REQUEST(CASE, member, body)                                                                \
    (&(Pb__Request){.base = PROTOBUF_C_MESSAGE_INIT(&pb__request__descriptor),                     \
                    .body_case = PB__REQUEST__BODY_##CASE,                                         \
                    .member = (body)})

/* ---- handshake.c ---- */

/* Gives a connection on which the handshake is done. */
Status daemon_conn_open(const Endpoint *endpoint, DaemonConn **conn);

/* The same in two steps. The last function returns PENDING at `until`, or after a signal. */
Status daemon_conn_new(const Endpoint *endpoint, DaemonConn **conn);
Status daemon_conn_handshake(DaemonConn *conn);
Status daemon_conn_handshake_until(DaemonConn *conn, uint64_t until);

void daemon_conn_close(DaemonConn *conn);
DEFINE_CLEANUP(DaemonConn *, daemon_conn_close)

/* ---- connection.c ---- */

/* STATUS_SILENT if the daemon has been silent for too long. */
Status daemon_conn_check_silence(DaemonConn *conn);

/* For each turn of a blocking loop. At `*until` it asks whether to stop, and moves that time on. */
Status daemon_conn_check_interrupt(const DaemonConn *conn, uint64_t *until);

/* Whether the daemon has closed a connection that has no open request. */
bool daemon_conn_is_lost(const DaemonConn *conn);

Status daemon_conn_send(DaemonConn *conn, const Pb__Request *request, Payload *payload);

/*
 * Returns OK with the next reply or heartbeat, or PENDING at the time `until` or after a signal. An
 * Error reply is returned as its status.
 */
Status daemon_conn_receive(DaemonConn *conn, uint64_t until, Frame *frame);

/*
 * Sends a request and waits for the reply. If either end has no free descriptor for a memfd, the
 * request is repeated with the payloads as bytes.
 */
Status daemon_conn_call(DaemonConn *conn, Pb__Request *request, Payload *payload, Frame *reply);

static inline Pb__Reply *frame_reply(const Frame *frame) {
    return frame->message;
}

/* E_PROTOCOL unless the reply is of this kind. */
Status reply_expect(const Frame *frame, Pb__Reply__BodyCase kind);
