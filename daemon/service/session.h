/*
 * One client's conversation, apart from its socket: who it is, the one request that it has open,
 * and its claim on a lease. The handlers of requests work through this.
 */
#pragma once

#include "daemon/cache/access.h"
#include "daemon/cache/leases.h"
#include "daemon/cache/quotas.h"
#include "daemon/cache/rejections.h"
#include "daemon/fleet/replicator.h"
#include "daemon/service/namespace_state.h"
#include "daemon/service/telemetry/metrics_file.h"
#include "daemon/service/telemetry/stats_file.h"
#include "daemon/store/catalog.h"
#include "proto/frame.h"

typedef struct Session Session;

/* What all sessions share. */
typedef struct Service {
    uv_loop_t *loop;
    const Settings *settings; /* changes on a reload */
    uid_t own_uid;
    Quota *quotas;
    Catalog catalog;
    LeaseTable leases;
    Rejections rejections;
    NamespaceState *space_states;
    Replicator replicator;
    StatsFile stats_file;
    MetricsFile metrics;
    Session *sessions;
    uint64_t started_ms;
    uint8_t instance[ONCECACHE_ID_SIZE]; /* random for each start */
    uv_timer_t tick;
    uint64_t last_tick;
    bool stopping;
} Service;

/* The way to the client. Sending never fails and never calls back: a fault shows later. */
typedef struct Transport {
    void (*send)(struct Transport *transport, const Pb__Reply *reply, Payload *payload,
                 bool allow_descriptor);
} Transport;

struct Session {
    /* The connection's, and one for each step in flight: a holder that dies in the middle of its
     * publish keeps its lease until that is through. */
    unsigned references;
    Service *service;
    Transport *transport; /* NULL once the client has gone */
    Peer peer;
    Quota *quota;
    uint64_t charged;            /* of its bytes */
    NamespaceState *space_state; /* NULL before the greeting */
    Job *job;                    /* or NULL */
    Claim claim;
    Attached *staged; /* for the next publish */
    uint64_t staged_charge;

    /* For notes.c. The subject is what the claim is, or last was, about. */
    char label[WORD_MAX + 1];
    Address subject;
    char subject_name[LABEL_MAX + 1];
    uint64_t step_began_ns, wait_began_ns, compile_began_ns; /* the last two are 0 for none */

    /* The open request, if `frame` holds one. */
    Frame frame;
    Address address;
    uint64_t opened_at, last_heartbeat;
    Waiter waiter;
    FleetWaiter fleet_waiter;
    void (*after_fleet)(Session *session);
    const char *fleet_answer; /* NULL until the fleet has said that it has no entry */
    bool ruled_out;           /* a fetch found an entry that its token does not allow */
    unsigned turns;           /* the publishes that a fetch has waited for */
    bool won;                 /* of a publish */
    Entry *throttled;         /* an ordinary publish that waits for a slow disk */
    uint64_t throttled_at;

    Session *prev, *next;
};

/* Takes the peer's groups, and its place in `quota`. */
Session *session_new(Service *service, Transport *transport, Peer peer, Quota *quota);
Session *session_ref(Session *session);
void session_unref(Session *session);
DEFINE_CLEANUP(Session *, session_unref)

/* NULL if none is open. */
static inline Pb__Request *request_body(const Session *session) {
    return session->frame.message;
}

static inline uint64_t session_now(const Session *session) {
    return uv_now(session->service->loop);
}

/* Sets the open request's address, in the session's namespace. */
Status request_set_address(Session *session, ProtobufCBinaryData digest);

/* The same for the start of a page, where none is the lowest key. */
Status request_set_page_start(Session *session, ProtobufCBinaryData first);

/* As the settings are now. */
bool session_may(const Session *session, Right right);
bool session_may_in(const Session *session, const Namespace *space, Right right);
Status session_require(const Session *session, Right right);
Status session_require_job(const Session *session);

/* Whether the account is the session's own or, with `all`, any that it may read. */
bool session_sees(const Session *session, const NamespaceState *space_state, bool all);

/* Counts bytes against the peer's uid, until session_settle() or the session's end. */
Status session_charge(Session *session, uint64_t size);
void session_refund(Session *session, uint64_t size);
/* For when nothing is on its way in or out. */
void session_settle(Session *session);

void session_count(Session *session, Counter counter, uint64_t amount);

#define REPLY(CASE, member, body)                                                                  \
    (&(Pb__Reply){.base = PROTOBUF_C_MESSAGE_INIT(&pb__reply__descriptor),                         \
                  .body_case = PB__REPLY__BODY_##CASE,                                             \
                  .member = (body)})

/* Sends, and leaves the request open. */
void session_send(Session *session, const Pb__Reply *reply);

/* Each ends the open request, and frees it. */
void request_reply(Session *session, const Pb__Reply *reply, Payload *payload);
void request_reply_done(Session *session, bool skipped);
void request_reply_miss(Session *session);
/* With the text of error_message(). */
void request_reply_error(Session *session, Status status);

/* The wire's form of the latest error, which it borrows. */
Pb__Error error_for_wire(Status status, bool fatal);
