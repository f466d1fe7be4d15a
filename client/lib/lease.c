/*
 * A lease or a pass, from the daemon's reply to its end.
 *
 * A granted lease keeps the connection that it came on, because the daemon takes the closing of
 * that connection as the holder's death. It starts the renewer thread and makes the dump folders.
 * It ends in one of three ways: a publish, a failure (all waiters pass), or giving up (the oldest
 * waiter gets the lease). Each stops the renewer, tells the daemon, and renames or removes the dump
 * folders. If the daemon cannot be reached, the caller still has its executable, and a failed
 * publish is logged.
 *
 * A pass has no connection, thread or folder. After a fork, the child's copy of a lease ends
 * nothing.
 */
#include "client/lib/lease.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"

typedef struct PassInfo {
    const char *name;
    const char *explanation;
    bool logged;
    Notice notice;
} PassInfo;

static const PassInfo passes[] = {
    [PASS_NO_WAIT] = {"no_wait", "another worker is compiling it"},
    [PASS_DEADLINE] = {"deadline", "the wait for another worker's compile ran out", true,
                       NOTICE_DEADLINE},
    [PASS_HOLDER_FAILED] = {"holder_failed", "another worker's compile failed", true,
                            NOTICE_ALWAYS},
    [PASS_HOLDERS_DIED] = {"holders_died", "two workers in a row died while compiling it", true,
                           NOTICE_HOLDERS_DIED},
    [PASS_REJECTED] = {"rejected", "its entries in the cache would not load", true,
                       NOTICE_REJECTED},
    [PASS_READ_ONLY] = {"read_only", "you may only read this namespace", true, NOTICE_READ_ONLY},
    [PASS_WILL_NOT_LOAD] = {"will_not_load", "two hits in a row would not load in this process"},
    [PASS_UNAVAILABLE] = {"unavailable"},
};

static Status lease_new(oncecache_client *client, const oncecache_key *key, PassReason reason,
                        oncecache_lease **out) {
    oncecache_lease *lease = *out = malloc(sizeof *lease);

    if (!lease)
        return error_no_memory();
    *lease = (oncecache_lease){
        .generation = fork_generation(),
        .client = client_ref(client),
        .key = key_ref(key),
        .watch = stopwatch_start(),
        .reason = reason,
    };
    return ONCECACHE_OK;
}

/* Marks the lease as ended, and returns its connection if it still has one. */
static DaemonConn *lease_stop_renewing(oncecache_lease *lease) {
    assert(!lease->held || lease->reason == PASS_NONE);
    lease->ended = true;
    if (!lease->held)
        return NULL;
    lease->held = false;
    holder_unregister(&lease->holder);
    return renewer_stop(&lease->renewer);
}

static void lease_finish_dumps(oncecache_lease *lease, DumpOutcome outcome) {
    Failure earlier;

    failure_keep(&earlier, ONCECACHE_E_SYSTEM);
    if (dumps_finish(&lease->dumps, outcome) < 0)
        client_log_once(lease->client, NOTICE_DUMPS, ONCECACHE_LOG_WARNING, "%s", error_message());
    failure_raise(&earlier);
}

/* Fails the lease with that message, or gives it up if there is none. Preserves error_message(). */
static void lease_release(oncecache_lease *lease, const char *failure) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Release release = PB__RELEASE__INIT;
    char message[REMARK_MAX + 1];
    Failure earlier;

    if (!lease || lease->ended || lease->generation != fork_generation())
        return;
    failure_keep(&earlier, ONCECACHE_E_SYSTEM);
    text_copy_clean(message, sizeof message, failure ? failure : "");
    release.failed = failure != NULL;
    release.message = message;

    DaemonConn *conn = lease_stop_renewing(lease);
    if (conn) {
        /* A stalled daemon finds the request, or the closed socket, when it wakes. */
        conn->impatient = true;
        (void)daemon_conn_call(conn, REQUEST(RELEASE, release, &release), NULL, &reply);
        conn->impatient = false;
    }
    client_release(lease->client, conn);
    lease_finish_dumps(lease, failure ? DUMPS_KEEP_AS_FAILED : DUMPS_DISCARD);
    failure_raise(&earlier);
}

Status lease_from_error(oncecache_client *client, const oncecache_key *key, Status error,
                        oncecache_lease **lease) {
    client_log_once(client,
                    error == ONCECACHE_E_UNAVAILABLE ? NOTICE_UNAVAILABLE : NOTICE_FETCH_FAILED,
                    ONCECACHE_LOG_WARNING, "compiling without the cache: %s", error_message());
    TRY(lease_new(client, key, PASS_UNAVAILABLE, lease));
    snprintf((*lease)->message, sizeof(*lease)->message, "%s", error_message());
    return ONCECACHE_PASS;
}

Status lease_from_failed_loads(oncecache_client *client, const oncecache_key *key,
                               oncecache_lease **lease) {
    TRY(lease_new(client, key, PASS_WILL_NOT_LOAD, lease));
    snprintf((*lease)->message, sizeof(*lease)->message, "%s",
             passes[PASS_WILL_NOT_LOAD].explanation);
    return ONCECACHE_PASS;
}

Status lease_from_grant(oncecache_client *client, const oncecache_key *key, DaemonConn *conn,
                        const Pb__Lease *grant, oncecache_lease **out) {
    AUTO(daemon_conn_close) DaemonConn *owned = conn;
    AUTO(oncecache_lease_free) oncecache_lease *lease = NULL;

    TRY(lease_new(client, key, PASS_NONE, &lease));
    lease->held = true;
    holder_register(&lease->holder);
    renewer_start(&lease->renewer, &client->endpoint, key, take(owned), grant->ttl_ms);

    Status status = dumps_open(&lease->dumps, key);
    if (status < 0) {
        /* Fail, and do not give up: each waiter in turn would hit the same error. */
        lease_release(lease, error_message());
        return lease_from_error(client, key, status, out);
    }
    *out = take(lease);
    return ONCECACHE_LEASE;
}

/* A later daemon may give a reason that this version does not know. */
static PassReason reason_from_wire(Pb__Pass__Reason reason) {
    bool known = reason >= PB__PASS__REASON__NO_WAIT && reason <= PB__PASS__REASON__READ_ONLY;
    return known ? (PassReason)reason : PASS_NO_WAIT;
}

Status lease_from_pass(oncecache_client *client, const oncecache_key *key, const Pb__Pass *pass,
                       oncecache_lease **out) {
    TRY(lease_new(client, key, reason_from_wire(pass->reason), out));

    oncecache_lease *lease = *out;
    const PassInfo *info = &passes[lease->reason];
    text_copy_clean(lease->message, sizeof lease->message,
                    *pass->message ? pass->message : info->explanation);
    if (info->logged && !key->quiet)
        client_log_once(client, info->notice, ONCECACHE_LOG_WARNING, "compiling %s here, as %s%s%s",
                        key_label(key), info->explanation, *pass->message ? ": " : "",
                        pass->message);
    if (lease->reason == PASS_HOLDERS_DIED)
        dumps_sweep(key);
    return ONCECACHE_PASS;
}

const char *oncecache_lease_pass_reason(const oncecache_lease *lease) {
    return passes[lease->reason].name;
}

const char *oncecache_lease_pass_message(const oncecache_lease *lease) {
    return lease->reason == PASS_NONE ? NULL : lease->message;
}

bool oncecache_lease_cache_unavailable(const oncecache_lease *lease) {
    return lease && lease->reason == PASS_UNAVAILABLE;
}

const char *oncecache_lease_dump_folder(const oncecache_lease *lease, const char *label) {
    for (size_t i = 0; label && i < lease->key->dump_count; i++)
        if (strcmp(lease->key->dumps[i].label, label) == 0)
            return lease->reason == PASS_UNAVAILABLE ? lease->key->dumps[i].folder
                                                     : lease->dumps.paths[i];
    return NULL;
}

static bool lease_may_publish(const oncecache_lease *lease) {
    if (lease->reason == PASS_UNAVAILABLE || lease->reason == PASS_REJECTED ||
        lease->reason == PASS_READ_ONLY || lease->reason == PASS_WILL_NOT_LOAD)
        return false;
    return lease->reason == PASS_NONE || lease->key->dump_count == 0;
}

/* Attaches the dumps and seals the draft. That can take long, so the renewer must still run. */
static Status lease_prepare(oncecache_lease *lease, oncecache_draft *draft) {
    if (!draft->sealed && dumps_attach(&lease->dumps, draft) < 0)
        client_log_once(lease->client, NOTICE_DUMPS, ONCECACHE_LOG_WARNING,
                        "not every dump of %s is attached: %s", key_label(lease->key),
                        error_message());
    return publish_prepare(lease->key, draft);
}

oncecache_status oncecache_lease_publish(oncecache_lease *lease, oncecache_draft *draft) {
    REQUIRE(lease);
    REQUIRE(draft);
    if (lease->generation != fork_generation())
        return error_set(ONCECACHE_E_INVALID, "the lease belongs to the parent process");
    if (lease->ended)
        return error_set(ONCECACHE_E_INVALID, "the lease has already ended");

    TimeUsed used = stopwatch_read(lease->watch);
    if (!draft->has_compile_ns)
        draft->compile_ns = used.wall_ns;
    if (draft->cost_cpu_ns == 0)
        draft->cost_cpu_ns = used.cpu_ns;
    if (!lease_may_publish(lease)) {
        lease->ended = true;
        return ONCECACHE_SKIPPED;
    }

    Status status = lease_prepare(lease, draft);
    if (status < 0) {
        lease_release(lease, error_message());
    } else {
        status = publish_send(lease->client, lease_stop_renewing(lease), lease->key, draft);
        /* The dumps stay after an error too, as the cache then has no copy of them. */
        bool lost = status == ONCECACHE_EXISTS && !draft->sent_twice;
        lease_finish_dumps(lease, lost ? DUMPS_DISCARD : DUMPS_KEEP);
    }
    return publish_log(lease->client, lease->key, publish_count(lease->client, lease->key, status));
}

void oncecache_lease_fail(oncecache_lease *lease, const char *message) {
    lease_release(lease, message ? message : "");
}

void oncecache_lease_give_up(oncecache_lease *lease) {
    lease_release(lease, NULL);
}

void oncecache_lease_free(oncecache_lease *lease) {
    if (!lease)
        return;
    oncecache_lease_give_up(lease);
    /*
     * In a forked child the renewer's thread does not exist. Its DaemonConn is leaked, because that
     * thread may have been replacing it at the fork. The fork handler has closed the socket.
     */
    dumps_clear(&lease->dumps);
    oncecache_key_free(lease->key);
    oncecache_client_free(lease->client);
    free(lease);
}

void marker_file_mark(const char *path) {
    AUTO(close) int fd = path ? open(path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK) : -1;

    if (fd >= 0)
        (void)file_write_at(fd, "1", 1, 0);
}
