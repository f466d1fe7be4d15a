/*
 * One client connection, apart from its socket: who the client is, what it may do, and what it
 * holds between requests (a lease, staged attachments, a share of its uid's quota).
 *
 * A session is reference counted, and outlives its socket while any work for it is in flight. So
 * a holder that dies in the middle of its publish keeps its lease until that publish is through.
 */
#pragma once

#include "daemon/cache/access.h"
#include "daemon/cache/leases.h"
#include "daemon/cache/quotas.h"
#include "proto/bounds.h"
#include "proto/counters.h"
#include "proto/payload.h"
#include "wire.pb-c.h"

typedef struct Service Service;
typedef struct NamespaceState NamespaceState;
typedef struct Session Session;

/* Sends replies to the client. A send never fails or calls back: a broken socket closes later. */
typedef struct Transport {
    void (*send)(struct Transport *transport, const Pb__Reply *reply, Payload *payload,
                 bool allow_descriptor);
} Transport;

struct Session {
    unsigned references;
    void (*destroy)(Session *session); /* runs when the last reference goes */
    Service *service;
    Transport *transport; /* NULL once the client has gone */

    /* Identity: the peer comes from the kernel, and the rest from the client's Hello. */
    Peer peer;
    NamespaceState *space_state; /* NULL before the Hello */
    struct Job *job;             /* NULL if the Hello named none */
    char label[WORD_MAX + 1];
    struct Process *process;      /* NULL before the Hello */
    bool is_timed;                /* the client reports what its hits and waits take */
    bool cgroup_known, in_cgroup; /* whether the peer is under the daemon's memory limit */

    /* What the client holds. */
    Claim claim;
    Quota *quota;
    uint64_t charged;        /* this session's part of quota->bytes */
    struct Attached *staged; /* attachments for the next publish, or NULL */
    uint64_t staged_charge;  /* their part of `charged` */
    Address last_shared;     /* of the latest hit, if that was offered as a descriptor */

    struct Request *request;    /* see request.h; NULL between requests */
    struct RequestStats *stats; /* private to request_stats.c */

    Session *prev, *next;
};

Session *session_ref(Session *session);
void session_unref(Session *session);
DEFINE_CLEANUP(Session *, session_unref)

static inline Session *claim_session(const Claim *claim) {
    return CONTAINER_OF(claim, Session, claim);
}

/* The loop's time, in milliseconds. */
uint64_t session_now(const Session *session);

/* Renews the session's lease, if it has one. Any traffic does, so a long publish needs no Renew. */
void session_touch(Session *session);

/* Rights are worked out anew for each question, so that a reload takes effect at once. */
bool session_may(const Session *session, Right right);
bool session_may_in(const Session *session, const Namespace *space, Right right);
Status session_require(const Session *session, Right right);
Status session_require_job(const Session *session);

/* For a request that brings entries into memory. Notices a job in the daemon's own cgroup. */
void session_note_worker(Session *session);

/* Whether the daemon shares a memory limit with other processes, and the client is not one. */
bool session_is_outsider(Session *session);

/*
 * Whether the client may be given a memfd, which stays charged to the daemon's cgroup while the
 * client keeps it. A client in another cgroup must not get a job in this one killed, or the daemon.
 */
bool session_may_keep_memfd(Session *session);

/* Whether the namespace is the session's own or, with `all`, any that the session may read. */
bool session_sees(const Session *session, const NamespaceState *space_state, bool all);

/* Counts bytes in transit against limits.bytes of the peer's uid. */
Status session_charge(Session *session, uint64_t size);
void session_refund(Session *session, uint64_t size);
/* Refunds all but the staged attachments. Call it when no frame is on its way in or out. */
void session_settle(Session *session);

/* Adds to a counter of the session's namespace, of its job, and of the jobs around that one. */
void session_count(Session *session, Counter counter, uint64_t amount);

#define REPLY(CASE, member, body)                                                                  \
    (&(Pb__Reply){.base = PROTOBUF_C_MESSAGE_INIT(&pb__reply__descriptor),                         \
                  .body_case = PB__REPLY__BODY_##CASE,                                             \
                  .member = (body)})

/* Sends a frame without ending the open request. `payload` may be NULL. */
void session_send(Session *session, const Pb__Reply *reply, Payload *payload,
                  bool allow_descriptor);

/* The wire form of an error. It borrows the text of error_message(). */
Pb__Error error_for_wire(Status status, bool fatal);
