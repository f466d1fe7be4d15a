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

typedef struct Link {
    GuardedFd socket;
    char *path;
    char *admin_socket; /* as the daemon names it; empty if it has none */
    char scope[ONCECACHE_SCOPE_SIZE];
    uid_t uid; /* as whom the daemon knows us */
    FrameReader reader;
    uint64_t timeout_ms;
    uint64_t heard_at;
    uint64_t progressed_at; /* when the open request was last known to be getting somewhere */
    bool patient;           /* the open request may take the daemon any time */
    bool broken;            /* not between two requests, so of no more use */
    unsigned spin_pause, spins_to_skip;
    struct Link *next;
} Link;

#define REQUEST(CASE, member, body)                                                                \
    (&(Pb__Request){.base = PROTOBUF_C_MESSAGE_INIT(&pb__request__descriptor),                     \
                    .body_case = PB__REQUEST__BODY_##CASE,                                         \
                    .member = (body)})

Status link_open(const Endpoint *endpoint, Link **link);
void link_close(Link *link);
DEFINE_CLEANUP(Link *, link_close)

/* Whether the daemon has hung up on a link that has no open request. */
bool link_is_lost(const Link *link);

Status link_send(Link *link, const Pb__Request *request, Payload *payload);

/*
 * OK with the next reply or heartbeat; PENDING at the time `until`, or after a signal. An Error
 * from the daemon becomes the status.
 */
Status link_receive(Link *link, uint64_t until, Frame *frame);

/* Sends, and waits for the reply. Where descriptors run short, it tries again with bytes. */
Status link_call(Link *link, Pb__Request *request, Payload *payload, Frame *reply);

static inline Pb__Reply *frame_reply(const Frame *frame) {
    return frame->message;
}

Status reply_expect(const Frame *frame, Pb__Reply__BodyCase kind);
