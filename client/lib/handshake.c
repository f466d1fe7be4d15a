/*
 * Opens a connection, in steps between which the caller can leave and come back:
 *
 * 1. Connect to the socket that the client names, or else to the system's. While a stalled daemon's
 *    backlog is full, try again.
 * 2. Send Hello, with what the client has done without a daemon, and wait for Welcome.
 *
 * If nothing serves the system's socket, start again with the user's own, which must be served by
 * the same uid. If nothing serves the user's own daemon that `run` has found, run the starter, wait
 * for it to end, and start again, once.
 */
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/default_paths.h"
#include "base/text.h"
#include "client/lib/connection.h"
#include "client/lib/interrupt.h"
#include "client/lib/lineage.h"
#include "client/lib/starter.h"

/* For the starter's own start and exit. */
#define STARTER_GRACE_MS 2000
#define CONNECT_PAUSE_MS 10

/* The daemon has not counted what the Hello said, so the next one must say it again. */
static void report_take_back(DaemonConn *conn) {
    for (ClientCounter counter = 0; counter < CLIENT_COUNTER_COUNT; counter++) {
        conn->daemon->unreported[counter] += conn->reported[counter];
        conn->reported[counter] = 0;
    }
}

/* Begins step 1, with a new socket. `path` may be the connection's own. */
static Status handshake_begin(DaemonConn *conn, const char *path) {
    /* Only a blocking socket can use SO_RCVTIMEO. Its connect() must still not block for long. */
    struct timeval connect_limit = {.tv_usec = 1000};
    struct timeval read_limit = {.tv_usec = BLOCKING_READ_MS * 1000L};
    char *copy = strdup(path);

    if (!copy)
        return error_no_memory();
    free(conn->path);
    conn->path = copy;
    conn->stage = CONN_CONNECTING;
    conn->last_activity_at = steady_ms();
    frame_reader_clear(&conn->reader);
    frame_reader_init(&conn->reader, &pb__reply__descriptor);
    conn->reader.heap_only = true;
    guarded_close(&conn->socket);
    if (!guarded_socket(&conn->socket) ||
        setsockopt(conn->socket.fd, SOL_SOCKET, SO_SNDTIMEO, &connect_limit, sizeof connect_limit) <
            0 ||
        setsockopt(conn->socket.fd, SOL_SOCKET, SO_RCVTIMEO, &read_limit, sizeof read_limit) < 0)
        return error_from_errno("cannot make a socket");
    return ONCECACHE_OK;
}

/* Another user could listen at the default path in /var/tmp, and serve code for this job to run. */
static Status owner_check(const DaemonConn *conn) {
    struct ucred peer;
    struct stat file;

    if (getsockopt(conn->socket.fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0)
        return error_from_errno("cannot identify the daemon at %s", conn->path);
    /* Older gVisor answers with the caller's own identity. The socket's owner is who bound it. */
    if (peer.pid == getpid())
        peer.uid = stat(conn->path, &file) == 0 ? file.st_uid : (uid_t)-1;
    if (peer.uid != conn->uid)
        return error_set(ONCECACHE_E_UNAVAILABLE, "the daemon at %s belongs to uid %u, not to you",
                         conn->path, peer.uid);
    return ONCECACHE_OK;
}

static Status hello_send(DaemonConn *conn) {
    const Endpoint *endpoint = conn->endpoint;
    Pb__Hello hello = PB__HELLO__INIT;

    for (ClientCounter counter = 0; conn->reports && counter < CLIENT_COUNTER_COUNT; counter++)
        conn->reported[counter] = atomic_exchange(&conn->daemon->unreported[counter], 0);
    hello.min_version = PROTOCOL_VERSION_MIN;
    hello.max_version = PROTOCOL_VERSION_MAX;
    hello.job = (char *)endpoint->job;
    hello.space = (char *)endpoint->space;
    hello.label = (char *)endpoint->label;
    hello.fallbacks = conn->reported[CLIENT_FALLBACKS];
    hello.publishes_failed = conn->reported[CLIENT_PUBLISHES_FAILED];
    hello.timed = endpoint->timed;

    Lineage lineage = endpoint->timed || *endpoint->job ? lineage_read() : (Lineage){.count = 0};
    hello.lineage = lineage.ids;
    hello.n_lineage = lineage.count;
    hello.age_ns = lineage.age_ns;
    conn->stage = CONN_GREETING;
    return daemon_conn_send(conn, REQUEST(HELLO, hello, &hello), NULL);
}

/* Each step returns OK if it got further, PENDING at `until` or after a signal, or an error. */

static Status step_connect(DaemonConn *conn, uint64_t until) {
    while (socket_connect(conn->socket.fd, conn->path) < 0) {
        if (errno != EAGAIN && errno != EINTR) {
            error_format(errno, "cannot reach a daemon at %s", conn->path);
            return ONCECACHE_E_UNAVAILABLE;
        }
        TRY(daemon_conn_check_silence(conn));
        if (steady_ms() >= until || poll(NULL, 0, CONNECT_PAUSE_MS) < 0)
            return ONCECACHE_PENDING;
    }
    if (!*conn->endpoint->socket && strcmp(conn->path, SYSTEM_SOCKET) != 0)
        TRY(owner_check(conn));
    return hello_send(conn);
}

static Status step_greet(DaemonConn *conn, uint64_t until) {
    AUTO(frame_clear) Frame reply = {0};
    Status status = daemon_conn_receive(conn, until, &reply);

    if (status != ONCECACHE_OK || frame_reply(&reply)->body_case == PB__REPLY__BODY_HEARTBEAT)
        return status;
    TRY(reply_expect(&reply, PB__REPLY__BODY_WELCOME));
    text_copy_clean(conn->scope, sizeof conn->scope, frame_reply(&reply)->welcome->scope);
    conn->admin_socket = strdup(frame_reply(&reply)->welcome->admin_socket);
    conn->stage = CONN_READY;
    return conn->admin_socket ? ONCECACHE_OK : error_no_memory();
}

static Status step_await_starter(DaemonConn *conn, uint64_t until) {
    /* The starter ends by itself, unless a disk hangs or another thread's fork holds its pipe. */
    uint64_t deadline =
        time_after(conn->last_activity_at + STARTER_GRACE_MS, endpoint_start_limit(conn->endpoint));
    uint64_t end = MIN(until, deadline), now = steady_ms();
    struct pollfd ended = {.fd = conn->starter, .events = POLLIN};

    if (poll(&ended, 1, (int)(end - MIN(end, now))) <= 0 && steady_ms() < deadline)
        return ONCECACHE_PENDING;
    close_and_forget(&conn->starter);
    return handshake_begin(conn, conn->path);
}

static bool starter_may_run(const DaemonConn *conn) {
    const Endpoint *endpoint = conn->endpoint;

    return conn->may_start && endpoint->starter && endpoint->own_socket &&
           strcmp(endpoint->socket, endpoint->own_socket) == 0 &&
           steady_ms() >= conn->daemon->no_start_until;
}

/* Nothing serves the connection's path. Returns OK if there is something else to try. */
static Status handshake_recover(DaemonConn *conn) {
    char folder[PATH_MAX], path[PATH_MAX];

    if (!*conn->endpoint->socket && strcmp(conn->path, SYSTEM_SOCKET) == 0) {
        TRY(user_folder_find(folder));
        TRY(path_format(path, "%s/" USER_SOCKET_NAME, folder));
        return handshake_begin(conn, path);
    }
    if (!conn->ran_starter && starter_may_run(conn)) {
        conn->ran_starter = true;
        conn->stage = CONN_STARTING;
        conn->last_activity_at = steady_ms();
        if (starter_spawn(conn->endpoint->starter, &conn->starter) >= 0)
            return ONCECACHE_OK;
    }
    if (conn->ran_starter)
        conn->daemon->no_start_until = steady_ms() + START_PAUSE_MS;
    return ONCECACHE_E_UNAVAILABLE;
}

Status daemon_conn_new(const Endpoint *endpoint, DaemonConn **out) {
    AUTO(daemon_conn_close) DaemonConn *conn = malloc(sizeof *conn);
    DaemonState *daemon = endpoint_daemon(endpoint);

    if (!conn)
        return error_no_memory();
    *conn = (DaemonConn){
        .generation = fork_generation(),
        .endpoint = endpoint,
        .daemon = daemon,
        .socket.fd = -1,
        .starter = -1,
        .uid = geteuid(),
        .broken = true,
        .may_start = true,
        /* A frozen daemon may well be killed before it reads the Hello. */
        .reports = daemon->liveness != DAEMON_SILENT,
    };
    frame_reader_init(&conn->reader, &pb__reply__descriptor);
    TRY(handshake_begin(conn, *endpoint->socket ? endpoint->socket : SYSTEM_SOCKET));
    *out = take(conn);
    return ONCECACHE_OK;
}

Status daemon_conn_handshake_until(DaemonConn *conn, uint64_t until) {
    Status status = ONCECACHE_OK;

    while (status == ONCECACHE_OK && conn->stage != CONN_READY) {
        status = conn->stage == CONN_CONNECTING ? step_connect(conn, until)
                 : conn->stage == CONN_GREETING ? step_greet(conn, until)
                                                : step_await_starter(conn, until);
        /* A daemon that is only silent reads the Hello when it wakes. */
        if (status < 0 && status != STATUS_SILENT)
            report_take_back(conn);
        if (status == ONCECACHE_E_UNAVAILABLE)
            status = handshake_recover(conn);
    }
    return status;
}

Status daemon_conn_handshake(DaemonConn *conn) {
    uint64_t until = steady_ms() + INTERRUPT_INTERVAL_MS;
    Status status;

    while ((status = daemon_conn_handshake_until(conn, until)) == ONCECACHE_PENDING)
        TRY(daemon_conn_check_interrupt(conn, &until));
    return status;
}

Status daemon_conn_open(const Endpoint *endpoint, DaemonConn **out) {
    AUTO(daemon_conn_close) DaemonConn *conn = NULL;

    TRY(daemon_conn_new(endpoint, &conn));
    TRY(daemon_conn_handshake(conn));
    *out = take(conn);
    return ONCECACHE_OK;
}

void daemon_conn_close(DaemonConn *conn) {
    if (!conn)
        return;
    guarded_close(&conn->socket);
    /* In a forked child, the number may belong to another file by now. */
    if (conn->generation == fork_generation())
        close_and_forget(&conn->starter);
    frame_reader_clear(&conn->reader);
    free(conn->path);
    free(conn->admin_socket);
    free(conn);
}
