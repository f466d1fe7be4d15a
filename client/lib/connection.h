/*
 * One connection to the daemon, on which the handshake is done. It carries one request at a time.
 */
#pragma once

#include "base/files.h"
#include "client/lib/atfork.h"
#include "proto/bounds.h"
#include "proto/frame.h"
#include "wire.pb-c.h"

typedef struct Endpoint {
    char socket[PATH_MAX]; /* empty: the system's daemon, then the user's */
    char job[WORD_MAX + 1];
    char space[WORD_MAX + 1]; /* the namespace; empty for the private one */
    char label[WORD_MAX + 1]; /* shown beside this process's pid */
    uint64_t timeout_ms;
} Endpoint;

typedef struct DaemonConn {
    GuardedFd socket;
    char *path;
    char *admin_socket; /* from the daemon's Welcome; empty if it has none */
    char scope[ONCECACHE_SCOPE_SIZE];
    uid_t uid; /* the effective uid at connect(), which is the one that the daemon sees */
    FrameReader reader;
    uint64_t timeout_ms;
    uint64_t last_activity_at;
    uint64_t last_progress_at; /* when the open request was last known not to be stuck */
    bool may_be_slow;          /* the open request has no time limit */
    bool broken;               /* in mid-request, or after a fatal error: not reusable */
    unsigned spin_pause, spins_to_skip;
    struct DaemonConn *next;
} DaemonConn;

#define REQUEST(CASE, member, body)                                                                \
    (&(Pb__Request){.base = PROTOBUF_C_MESSAGE_INIT(&pb__request__descriptor),                     \
                    .body_case = PB__REQUEST__BODY_##CASE,                                         \
                    .member = (body)})

Status daemon_conn_open(const Endpoint *endpoint, DaemonConn **conn);
void daemon_conn_close(DaemonConn *conn);
DEFINE_CLEANUP(DaemonConn *, daemon_conn_close)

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
