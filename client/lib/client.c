/*
 * A client's settings and its connection pool.
 *
 * Settings come from the environment, and a bad value is logged and ignored. Connections are opened
 * on demand. An idle one is dropped if the daemon has closed it, or if the process has forked or
 * changed its uid. After the daemon fails to answer in time, every call fails at once for
 * BACKOFF_MS, so the job compiles without the cache instead of waiting again for each program.
 */
#include "client/lib/client.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/quantity.h"
#include "base/text.h"
#include "client/lib/verify.h"

#define WAIT_DEFAULT_MS (UINT64_C(30) * 60 * 1000)
#define TIMEOUT_DEFAULT_MS 2000
/* Twice the interval of the daemon's heartbeats. */
#define TIMEOUT_MIN_MS 500
/* With this, a frozen daemon costs a job one timeout a minute, and not one for each program. */
#define BACKOFF_MS 60000
#define IDLE_CONNS_MAX 4

const char *oncecache_version(void) {
    return ONCECACHE_VERSION;
}

const char *oncecache_last_error(void) {
    return error_message();
}

/* A mistyped variable must not fail the job, so the setting keeps its default. */
static void variable_ignore(oncecache_client *client, const char *name) {
    failure_keep(&client->environment,
                 error_set(ONCECACHE_E_INVALID, "ignoring %s: %s", name, error_message()));
}

static void duration_from_environment(oncecache_client *client, const char *name, uint64_t *ms) {
    const char *value = secure_getenv(name);

    if (text_is_set(value) && duration_parse(value, ms) < 0)
        variable_ignore(client, name);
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

    if (text_is_set(share) && fraction_parse(share, &client->verify_share) < 0)
        variable_ignore(client, VERIFY_VARIABLE);
    duration_from_environment(client, "ONCECACHE_WAIT", &client->wait_ms);
    duration_from_environment(client, "ONCECACHE_TIMEOUT", &client->endpoint.timeout_ms);
    client->endpoint.timeout_ms = MAX(client->endpoint.timeout_ms, TIMEOUT_MIN_MS);
    label_from_environment(client->endpoint.label);
    client->traced = text_is_set(secure_getenv("ONCECACHE_TRACE"));
    if (job && text_is_word(job))
        snprintf(client->endpoint.job, sizeof client->endpoint.job, "%s", job);
    oncecache_client_set_namespace(client, secure_getenv("ONCECACHE_NAMESPACE"));
    if (token)
        text_copy_clean(client->token, sizeof client->token, token);
}

oncecache_status oncecache_client_new(oncecache_client **client) {
    const char *socket = secure_getenv("ONCECACHE_SOCKET");

    REQUIRE(client);
    *client = malloc(sizeof **client);
    if (!*client)
        return error_no_memory();
    **client = (oncecache_client){
        .references = 1,
        .endpoint.timeout_ms = TIMEOUT_DEFAULT_MS,
        .wait_ms = WAIT_DEFAULT_MS,
    };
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
    client_disconnect(client);
    free(client);
}

void client_disconnect(oncecache_client *client) {
    for (DaemonConn *conn; (conn = client->idle); daemon_conn_close(conn))
        client->idle = conn->next;
    client->idle_count = 0;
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

void oncecache_client_set_log(oncecache_client *client, oncecache_log_fn *log, void *user) {
    client->log = log;
    client->log_user = user;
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
    client->log(client->log_user, level, text);
    failure_raise(&error);
}

Status client_map_error(oncecache_client *client, Status status) {
    if (status == STATUS_SILENT)
        client->backoff_until = steady_ms() + BACKOFF_MS;
    return status_public(status);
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

static Status client_check(oncecache_client *client) {
    if (client->environment.status < 0)
        client_log_once(client, NOTICE_ENVIRONMENT, ONCECACHE_LOG_WARNING, "%s",
                        client->environment.message);
    if (client->backoff_until && steady_ms() < client->backoff_until)
        return error_set(ONCECACHE_E_UNAVAILABLE, "the daemon did not answer a moment ago");
    return ONCECACHE_OK;
}

Status client_acquire(oncecache_client *client, DaemonConn **conn) {
    TRY(client_check(client));
    for (; (*conn = client_take_idle(client)); daemon_conn_close(*conn))
        if (!daemon_conn_is_lost(*conn))
            return ONCECACHE_OK;
    return daemon_conn_open(&client->endpoint, conn);
}

Status client_send(oncecache_client *client, const Pb__Request *request, DaemonConn **conn) {
    TRY(client_check(client));
    for (; (*conn = client_take_idle(client)); daemon_conn_close(*conn)) {
        Status status = daemon_conn_send(*conn, request, NULL);
        if (status >= 0 || status == STATUS_SILENT)
            return status;
    }
    TRY(daemon_conn_open(&client->endpoint, conn));
    return daemon_conn_send(*conn, request, NULL);
}

void client_release(oncecache_client *client, DaemonConn *conn) {
    library_lock();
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

oncecache_status oncecache_count_uncached(oncecache_client *client, const char *reason) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Uncached uncached = PB__UNCACHED__INIT;

    REQUIRE(client);
    REQUIRE(reason);
    uncached.reason = (char *)reason;
    return client_call(client, REQUEST(UNCACHED, uncached, &uncached), &reply);
}
