/* One greeted connection to the daemon. No step on it outlasts the daemon's silence for long. */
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
    char label[WORD_MAX + 1]; /* what people see beside our pid */
    uint64_t timeout_ms;
} Endpoint;

typedef struct DaemonConn {
    GuardedFd socket;
    char *path;
    char *admin_socket; /* as the daemon names it; empty if it has none */
    char scope[ONCECACHE_SCOPE_SIZE];
    uid_t uid; /* as whom the daemon knows us */
    FrameReader reader;
    uint64_t timeout_ms;
    uint64_t last_activity_at;
    uint64_t last_progress_at; /* when the open request was last known to be getting somewhere */
    bool may_be_slow;          /* the open request may take the daemon any time */
    bool broken;               /* not between two requests, so of no more use */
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

/* Whether the daemon has hung up on a link that has no open request. */
bool daemon_conn_is_lost(const DaemonConn *conn);

Status daemon_conn_send(DaemonConn *conn, const Pb__Request *request, Payload *payload);

/*
 * OK with the next reply or heartbeat; PENDING at the time `until`, or after a signal. An Error
 * from the daemon becomes the status.
 */
Status daemon_conn_receive(DaemonConn *conn, uint64_t until, Frame *frame);

/* Sends, and waits for the reply. Where descriptors run short, it tries again with bytes. */
Status daemon_conn_call(DaemonConn *conn, Pb__Request *request, Payload *payload, Frame *reply);

static inline Pb__Reply *frame_reply(const Frame *frame) {
    return frame->message;
}

Status reply_expect(const Frame *frame, Pb__Reply__BodyCase kind);
