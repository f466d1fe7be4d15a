/*
 * A client's settings and its connection pool.
 *
 * Settings come from the environment, and a bad value is logged and ignored. Connections are opened
 * on demand. An idle one is dropped if the daemon has closed it, or if the process has forked or
 * changed its uid.
 *
 * Once the daemon has been silent for too long, every call fails at once, so the job compiles
 * without the cache instead of waiting again for each program. The client leaves a Hello on a new
 * connection, the probe. Each later call first looks whether that has been answered or closed, and
 * if so uses the daemon again.
 */
#include "client/lib/client.h"

#include <assert.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/default_paths.h"
#include "base/quantity.h"
#include "base/switches.h"
#include "base/text.h"
#include "client/lib/starter.h"
#include "client/lib/verify.h"

#define WAIT_DEFAULT_MS (UINT64_C(30) * 60 * 1000)
#define TIMEOUT_DEFAULT_MS 2000
#define SLOW_COMPILE_DEFAULT_MS 1000
/*
 * A client has no probe if the daemon's backlog is full, if it was forked, or if the daemon answers
 * a Hello but is stuck on its disk. It then tries again after one of these pauses: the long one if
 * that try can take long.
 */
#define BACKOFF_SHORT_MS 1000
#define BACKOFF_LONG_MS 60000
#define REPORT_WAIT_MS 100
#define IDLE_CONNS_MAX 4

const char *oncecache_version(void) {
    return ONCECACHE_VERSION;
}

const char *oncecache_last_error(void) {
    return error_message();
}

/* A mistyped variable must not fail the job, so the setting keeps its default. */
static void variable_ignore(oncecache_client *client, const char *name) {
    const char *earlier = client->environment.status < 0 ? client->environment.message : "";

    failure_keep(&client->environment,
                 error_set(ONCECACHE_E_INVALID, "%s%signoring %s: %s", earlier,
                           *earlier ? "; " : "", name, error_message()));
}

/* False if the variable is not set, or is ignored. */
static bool duration_from_environment(oncecache_client *client, const char *name, uint64_t *ms) {
    const char *value = secure_getenv(name);

    if (!text_is_set(value))
        return false;
    if (duration_parse(value, ms) >= 0)
        return true;
    variable_ignore(client, name);
    return false;
}

/* Only a daemon that `run` found by itself, and that is not the system's, is the user's own. */
static void starter_from_environment(Endpoint *endpoint) {
    const char *found = secure_getenv(FOUND_SOCKET_VARIABLE);
    const char *program = secure_getenv(PROGRAM_VARIABLE);

    if (text_is_set(found) && strcmp(found, SYSTEM_SOCKET) != 0 && text_is_set(program)) {
        endpoint->own_socket = strdup(found);
        endpoint->starter = strdup(program);
    } else if (text_is_set(program) && autostart_is_allowed()) {
        endpoint->starter = strdup(program);
    }
}

/* The launchers of torch, Slurm, Open MPI and MPICH each put the rank in a different variable. */
static void label_from_environment(char label[WORD_MAX + 1]) {
    static const char *const names[] = {"RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"};
    const char *rank = NULL;

    for (size_t i = 0; i < COUNT_OF(names) && !text_is_set(rank); i++)
        rank = secure_getenv(names[i]);
    snprintf(label, WORD_MAX + 1, "%.60s%s%.20s", program_invocation_short_name,
             text_is_set(rank) ? " rank " : "", rank ? rank : "");
    text_copy_clean(label, WORD_MAX + 1, label);
}

static void client_read_environment(oncecache_client *client) {
    const char *job = secure_getenv("ONCECACHE_JOB"), *token = secure_getenv("ONCECACHE_RECOMPILE");
    const char *share = secure_getenv(VERIFY_VARIABLE);

    if (switch_is_on(share) && fraction_parse(share, &client->verify_share) < 0)
        variable_ignore(client, VERIFY_VARIABLE);
    duration_from_environment(client, "ONCECACHE_WAIT", &client->wait_ms);
    duration_from_environment(client, "ONCECACHE_SLOW_COMPILE", &client->slow_compile_ms);
    client->endpoint.timeout_is_set =
        duration_from_environment(client, "ONCECACHE_TIMEOUT", &client->endpoint.timeout_ms);
    client->endpoint.timeout_ms = MAX(client->endpoint.timeout_ms, TIMEOUT_MIN_MS);
    client->endpoint.job_state = job_state_open();
    starter_from_environment(&client->endpoint);
    label_from_environment(client->endpoint.label);
    client->traced = switch_is_on(secure_getenv("ONCECACHE_TRACE"));
    client->endpoint.disabled = cache_is_disabled();
    if (job && text_is_word(job))
        snprintf(client->endpoint.job, sizeof client->endpoint.job, "%s", job);
    oncecache_client_set_namespace(client, secure_getenv("ONCECACHE_NAMESPACE"));
    if (switch_is_on(token))
        text_copy_clean(client->token, sizeof client->token, token);
}

static void on_stall(void *client, const char *path, uint64_t limit_ms) {
    client_log_once(client, NOTICE_STALL, ONCECACHE_LOG_INFO,
                    "the daemon at %s has stalled; waiting for up to %s", path,
                    duration_readable(limit_ms).text);
}

oncecache_status oncecache_client_new(oncecache_client **client) {
    const char *socket = secure_getenv("ONCECACHE_SOCKET");

    REQUIRE(client);
    *client = malloc(sizeof **client);
    if (!*client)
        return error_no_memory();
    **client = (oncecache_client){
        .references = 1,
        .endpoint = {.timeout_ms = TIMEOUT_DEFAULT_MS,
                     .own_state = job_state_new_private(),
                     .on_stall = on_stall,
                     .context = *client},
        .wait_ms = WAIT_DEFAULT_MS,
        .slow_compile_ms = SLOW_COMPILE_DEFAULT_MS,
    };
    if (!(*client)->endpoint.own_state) {
        free(take(*client));
        return error_no_memory();
    }
    client_read_environment(*client);
    /* Even an unusable path is kept: a client with an explicit socket must never use another. */
    if (text_is_set(socket) && oncecache_client_set_socket(*client, socket) < 0)
        snprintf((*client)->endpoint.socket, PATH_MAX, "%s", socket);
    return ONCECACHE_OK;
}

oncecache_client *client_ref(oncecache_client *client) {
    atomic_fetch_add(&client->references, 1);
    return client;
}

void oncecache_client_free(oncecache_client *client) {
    if (!client || atomic_fetch_sub(&client->references, 1) > 1)
        return;
    /* A job's counts can wait for `run` to report them, unless the daemon is known to answer. */
    DaemonState *daemon = endpoint_daemon(&client->endpoint);
    if (daemon == &client->endpoint.own_state->daemon || daemon->liveness != DAEMON_SILENT)
        client_report(client);
    client_disconnect(client);
    daemon_conn_close(client->probe);
    job_state_close(client->endpoint.job_state);
    job_state_close(client->endpoint.own_state);
    free(client->endpoint.own_socket);
    free(client->endpoint.starter);
    free(client);
}

void client_disconnect(oncecache_client *client) {
    library_lock();
    DaemonConn *idle = take(client->idle);
    client->idle_count = 0;
    library_unlock();
    for (DaemonConn *conn; (conn = idle); daemon_conn_close(conn))
        idle = conn->next;
}

oncecache_status oncecache_client_set_socket(oncecache_client *client, const char *path) {
    REQUIRE(client);
    if (!text_is_set(path))
        return error_set(ONCECACHE_E_INVALID, "the socket's path is empty");
    return path_absolute(client->endpoint.socket, path);
}

oncecache_status oncecache_client_set_namespace(oncecache_client *client, const char *name) {
    REQUIRE(client);
    /* The daemon validates the name, so that a bad one is refused and not silently replaced. */
    text_copy_clean(client->endpoint.space, sizeof client->endpoint.space, name ? name : "");
    return ONCECACHE_OK;
}

void oncecache_client_set_wait(oncecache_client *client, uint64_t wait_ms) {
    if (wait_ms != ONCECACHE_WAIT_DEFAULT)
        client->wait_ms = wait_ms;
}

void oncecache_client_set_timed(oncecache_client *client, bool timed) {
    client->endpoint.timed = timed;
}

void oncecache_client_set_log(oncecache_client *client, oncecache_log_fn *log, void *user) {
    client->log = log;
    client->log_user = user;
}

/*
 * Workers word some causes differently: each names its own program, and one finds a closed socket
 * where the next finds none. For those, only the kind of notice is compared.
 */
static bool notice_is_new_to_job(const oncecache_client *client, Notice notice, const char *text) {
    bool by_kind = notice == NOTICE_UNAVAILABLE || notice == NOTICE_READ_ONLY;
    char cause[2 * PATH_MAX];

    if (!by_kind)
        return oncecache_is_first_in_job(text);
    snprintf(cause, sizeof cause, "notice %d %s %s", notice, client->endpoint.space,
             client->endpoint.socket);
    return oncecache_is_first_in_job(cause);
}

void client_log_once(oncecache_client *client, Notice notice, oncecache_log_level level,
                     const char *format, ...) {
    char text[REMARK_MAX + 512];
    va_list arguments;
    Failure error;

    if (!client->log)
        return;
    if (notice != NOTICE_ALWAYS && (atomic_fetch_or(&client->logged, 1U << notice) & 1U << notice))
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_copy_clean(text, sizeof text, text);
    failure_keep(&error, ONCECACHE_E_SYSTEM);
    if (notice_is_new_to_job(client, notice, text))
        client->log(client->log_user, level, text);
    failure_raise(&error);
}

/* Sends a Hello that nobody needs to wait for. NULL if it could not be sent. */
static DaemonConn *greeting_send(oncecache_client *client, bool reports, uint64_t until) {
    DaemonConn *conn = NULL;
    Failure earlier;

    failure_keep(&earlier, ONCECACHE_E_SYSTEM);
    if (daemon_conn_new(&client->endpoint, &conn) >= 0) {
        conn->may_start = false;
        conn->reports = reports;
        if (daemon_conn_handshake_until(conn, until) < 0 || conn->stage == CONN_CONNECTING)
            daemon_conn_close(take(conn));
    }
    failure_raise(&earlier);
    return conn;
}

static void client_back_off(oncecache_client *client, Status status) {
    AUTO(daemon_conn_close) DaemonConn *probe = NULL;

    if (status == STATUS_SILENT) {
        endpoint_give_up(&client->endpoint);
        probe = greeting_send(client, false, 0);
    }
    /* The daemon has woken this very moment. */
    if (probe && probe->stage == CONN_READY)
        return;

    bool retry_is_quick = status == STATUS_SILENT &&
                          endpoint_silence_limit(&client->endpoint, false) < TIMEOUT_MIN_MS;
    library_lock();
    client->backoff_until = steady_ms() + (retry_is_quick ? BACKOFF_SHORT_MS : BACKOFF_LONG_MS);
    if (!client->probe)
        client->probe = take(probe);
    library_unlock();
}

Status client_map_error(oncecache_client *client, Status status) {
    if (status == STATUS_SILENT || status == STATUS_STUCK)
        client_back_off(client, status);
    return status_public(status);
}

void client_count(oncecache_client *client, ClientCounter counter) {
    endpoint_daemon(&client->endpoint)->unreported[counter]++;
    if (client->endpoint.job_state)
        client->endpoint.job_state->totals[counter]++;
    /* So that the next request begins with a Hello. */
    client_disconnect(client);
}

void client_report(oncecache_client *client) {
    const DaemonState *daemon = endpoint_daemon(&client->endpoint);

    /* A daemon reads a Hello even if its sender has gone by then. */
    if (daemon->unreported[CLIENT_FALLBACKS] > 0 || daemon->unreported[CLIENT_PUBLISHES_FAILED] > 0)
        daemon_conn_close(greeting_send(client, true, steady_ms() + REPORT_WAIT_MS));
}

/* Discards connections that a fork has closed, or that were opened before a setuid(). */
static DaemonConn *client_take_idle(oncecache_client *client) {
    for (;;) {
        library_lock();
        DaemonConn *conn = client->idle;
        if (conn) {
            assert(client->idle_count > 0);
            client->idle = conn->next;
            client->idle_count--;
        }
        library_unlock();
        if (!conn || (conn->socket.fd >= 0 && conn->uid == geteuid()))
            return conn;
        daemon_conn_close(conn);
    }
}

static bool client_is_backing_off(oncecache_client *client) {
    DaemonConn *ended = NULL;
    struct pollfd probe = {.events = POLLIN};

    library_lock();
    probe.fd = client->probe ? client->probe->socket.fd : -1;
    bool waits = probe.fd >= 0 ? poll(&probe, 1, 0) <= 0 : steady_ms() < client->backoff_until;
    if (!waits) {
        ended = take(client->probe);
        client->backoff_until = 0;
    }
    /* If the probe was closed, the frozen daemon has gone, and nothing is known of the next. */
    if (probe.revents)
        endpoint_daemon(&client->endpoint)->liveness =
            probe.revents & (POLLHUP | POLLERR) ? DAEMON_UNKNOWN : DAEMON_ANSWERING;
    library_unlock();
    daemon_conn_close(ended);
    return waits;
}

static Status client_check(oncecache_client *client) {
    if (client->environment.status < 0)
        client_log_once(client, NOTICE_ENVIRONMENT, ONCECACHE_LOG_WARNING, "%s",
                        client->environment.message);
    if (client->backoff_until && client_is_backing_off(client))
        return error_set(ONCECACHE_E_UNAVAILABLE, "the daemon did not answer a moment ago");
    return ONCECACHE_OK;
}

/* An idle connection that the daemon has not closed, or NULL. */
static DaemonConn *client_take_live(oncecache_client *client) {
    DaemonConn *conn;

    while ((conn = client_take_idle(client)) && daemon_conn_is_lost(conn))
        daemon_conn_close(conn);
    return conn;
}

Status client_acquire(oncecache_client *client, DaemonConn **conn) {
    TRY(client_check(client));
    *conn = client_take_live(client);
    return *conn ? ONCECACHE_OK : daemon_conn_open(&client->endpoint, conn);
}

Status client_send(oncecache_client *client, const Pb__Request *request, uint64_t until,
                   DaemonConn **conn) {
    Status status;

    if (!*conn) {
        TRY(client_check(client));
        for (; (*conn = client_take_idle(client)); daemon_conn_close(*conn)) {
            status = daemon_conn_send(*conn, request, NULL);
            if (status >= 0 || status == STATUS_SILENT || status == ONCECACHE_E_INTERRUPTED)
                return status;
        }
        TRY(daemon_conn_new(&client->endpoint, conn));
    }
    status = daemon_conn_handshake_until(*conn, until);
    /* The caller gets no connection unless a daemon was there to take it. */
    if (status < 0 && (*conn)->stage != CONN_GREETING)
        daemon_conn_close(take(*conn));
    return status == ONCECACHE_OK ? daemon_conn_send(*conn, request, NULL) : status;
}

void client_release(oncecache_client *client, DaemonConn *conn) {
    library_lock();
    if (conn && !conn->broken)
        client->note_unanswered = false;
    if (conn && !conn->broken && client->idle_count < IDLE_CONNS_MAX) {
        conn->next = client->idle;
        client->idle = take(conn);
        client->idle_count++;
    }
    library_unlock();
    daemon_conn_close(conn);
}

Status client_call(oncecache_client *client, Pb__Request *request, Frame *reply) {
    DaemonConn *conn = NULL;
    Status status = client_acquire(client, &conn);

    if (status >= 0)
        status = daemon_conn_call(conn, request, NULL, reply);
    client_release(client, conn);
    return client_map_error(client, status);
}

static Status note_send(oncecache_client *client, Pb__Request *request, DaemonConn **conn) {
    AUTO(frame_clear) Frame reply = {0};

    TRY(client_check(client));
    *conn = client_take_live(client);
    if (!*conn) {
        TRY(daemon_conn_new(&client->endpoint, conn));
        (*conn)->may_start = false;
    }
    (*conn)->impatient = true;
    Status status = (*conn)->stage == CONN_READY ? ONCECACHE_OK : daemon_conn_handshake(*conn);
    if (status < 0) {
        daemon_conn_close(take(*conn));
        return status;
    }
    status = daemon_conn_call(*conn, request, NULL, &reply);
    (*conn)->impatient = false;
    return status;
}

Status client_note(oncecache_client *client, Pb__Request *request) {
    DaemonConn *conn = NULL;

    if (client->note_unanswered)
        return ONCECACHE_SKIPPED;
    Status status = note_send(client, request, &conn);
    client_release(client, conn);
    if (status == STATUS_SILENT)
        client->note_unanswered = true;
    return status_public(status);
}

Status query(oncecache_client *client, Pb__Request *request, Pb__Reply__BodyCase kind,
             Frame *reply) {
    TRY(client_call(client, request, reply));
    return frame_reply(reply)->body_case == PB__REPLY__BODY_MISS ? ONCECACHE_MISS
                                                                 : reply_expect(reply, kind);
}

Status query_always(oncecache_client *client, Pb__Request *request, Pb__Reply__BodyCase kind,
                    Frame *reply) {
    TRY(client_call(client, request, reply));
    return reply_expect(reply, kind);
}

oncecache_status oncecache_client_scope(oncecache_client *client,
                                        char scope[ONCECACHE_SCOPE_SIZE]) {
    DaemonConn *conn;

    REQUIRE(client);
    REQUIRE(scope);
    TRY(client_map_error(client, client_acquire(client, &conn)));
    memcpy(scope, conn->scope, ONCECACHE_SCOPE_SIZE);
    client_release(client, conn);
    return ONCECACHE_OK;
}
