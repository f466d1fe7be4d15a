/*
 * A connection to the daemon: connect, handshake, send and receive, none of which can hang a job.
 *
 * The socket is the one that the client names, or else the system's and then the user's own. The
 * user's own must be served by the same uid. To wait for a reply, the client spins for 50 us, then
 * blocks in a short read, and then uses poll().
 *
 * The daemon sends heartbeats while it works on a request. A wait ends in STATUS_SILENT if nothing
 * arrives for the endpoint's timeout, or if only heartbeats arrive for STALL_LIMIT_MS and the
 * request is waiting neither for a compile nor, on purpose, for the disk. An absent daemon or a
 * closed socket is E_UNAVAILABLE.
 */
#include "client/lib/connection.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/default_paths.h"
#include "base/quantity.h"
#include "base/text.h"

/* Heartbeats show that the daemon's event loop runs, but its disk may still hang. */
#define STALL_LIMIT_MS (UINT64_C(2) * 60 * 1000)

/* The socket's receive timeout. A blocking read is quicker than poll(), which is used after it. */
#define BLOCKING_READ_MS 20
/* The daemon answers a hit in less time than it takes to put a core to sleep and wake it. */
#define SPIN_NS 50000
#define SPIN_PAUSE_MAX 64

static Status timeout_error(const DaemonConn *conn) {
    return error_set(STATUS_SILENT, "the daemon at %s has not answered for %s", conn->path,
                     duration_readable(conn->timeout_ms).text);
}

/* OK if the socket is ready; PENDING at `until`, or after a signal. */
static Status daemon_conn_poll(DaemonConn *conn, short events, uint64_t until) {
    struct pollfd watched = {.fd = conn->socket.fd, .events = events};
    uint64_t timeout_at = conn->last_activity_at + conn->timeout_ms, now = steady_ms();
    uint64_t end = MIN(until, timeout_at);
    int ready = poll(&watched, 1, (int)MIN(end - MIN(end, now), INT_MAX));

    if (ready > 0) {
        conn->last_activity_at = steady_ms();
        return ONCECACHE_OK;
    }
    if (ready < 0 && errno != EINTR)
        return error_from_errno("cannot wait for the daemon");
    return ready == 0 && steady_ms() >= timeout_at ? timeout_error(conn) : ONCECACHE_PENDING;
}

/*
 * Busy-waits for a reply. That is wasted if the daemon needs this core or is slow to answer, so
 * after each spin that finds nothing, about twice as many requests skip the spin.
 */
static Status daemon_conn_spin(DaemonConn *conn) {
    uint64_t until = clock_ns(CLOCK_MONOTONIC) + SPIN_NS;
    Status status;

    if (conn->spins_to_skip > 0) {
        conn->spins_to_skip--;
        return ONCECACHE_PENDING;
    }
    do
        status = recv_buffer_refill(&conn->reader.recv_buffer, conn->socket.fd, false);
    while (status == ONCECACHE_PENDING && clock_ns(CLOCK_MONOTONIC) < until);
    conn->spin_pause =
        status == ONCECACHE_PENDING ? MIN(2 * conn->spin_pause + 1, SPIN_PAUSE_MAX) : 0;
    conn->spins_to_skip = conn->spin_pause;
    return status;
}

/* Waits for input, with the results of daemon_conn_poll(). Tries the cheaper ways first. */
static Status daemon_conn_await(DaemonConn *conn, uint64_t until) {
    FrameReader *reader = &conn->reader;

    if (recv_buffer_has_bytes(&reader->recv_buffer))
        return ONCECACHE_OK;
    if (reader->stage != READING_HEADER || reader->filled || until < steady_ms() + BLOCKING_READ_MS)
        return daemon_conn_poll(conn, POLLIN, until);

    Status status = daemon_conn_spin(conn);
    if (status == ONCECACHE_PENDING)
        status = recv_buffer_refill(&reader->recv_buffer, conn->socket.fd, true);
    if (status == ONCECACHE_OK)
        conn->last_activity_at = steady_ms();
    /* Poll even after a signal, without waiting: frequent signals must not hide a timeout. */
    return status == ONCECACHE_PENDING ? daemon_conn_poll(conn, POLLIN, errno == EINTR ? 0 : until)
                                       : status;
}

/* Replaces the framing layer's message for a closed socket with one that names the daemon. */
static Status transfer_check(const DaemonConn *conn, Status status) {
    if (status == ONCECACHE_E_UNAVAILABLE)
        return error_set(status, "the daemon at %s closed the connection", conn->path);
    return status;
}

/* These requests wait for the disk on purpose, so STALL_LIMIT_MS does not apply. */
static bool request_may_be_slow(const Pb__Request *request) {
    switch (request->body_case) {
    case PB__REQUEST__BODY_PUBLISH:
        return request->publish->durable;
    case PB__REQUEST__BODY_REMOVE:
    case PB__REQUEST__BODY_PIN:
    case PB__REQUEST__BODY_VERIFY:
    case PB__REQUEST__BODY_AUDIT:
    case PB__REQUEST__BODY_COMPACT:
    case PB__REQUEST__BODY_COLLECT:
        return true;
    default:
        return false;
    }
}

/*
 * A daemon that refuses a frame at its header sends an Error and closes the socket, so the send
 * fails. This reads that Error.
 */
static Status daemon_conn_read_error(DaemonConn *conn) {
    AUTO(frame_clear) Frame frame = {0};
    Status status = daemon_conn_receive(conn, 0, &frame);

    conn->broken = true;
    return status < 0 ? status : transfer_check(conn, ONCECACHE_E_UNAVAILABLE);
}

Status daemon_conn_send(DaemonConn *conn, const Pb__Request *request, Payload *payload) {
    AUTO(frame_writer_clear) FrameWriter writer = {0};
    Status status;

    TRY(frame_writer_init(&writer, request, payload, !request->no_descriptor));
    conn->broken = true;
    conn->last_activity_at = steady_ms();
    while ((status = frame_write(&writer, conn->socket.fd)) == ONCECACHE_PENDING)
        TRY(daemon_conn_poll(conn, POLLOUT, UINT64_MAX));
    if (status == ONCECACHE_E_UNAVAILABLE)
        return daemon_conn_read_error(conn);
    TRY(status);
    conn->last_progress_at = conn->last_activity_at;
    conn->may_be_slow = request_may_be_slow(request);
    conn->broken = request->body_case != PB__REQUEST__BODY_RENEW;
    return ONCECACHE_OK;
}

static Status error_from_daemon(const Pb__Error *error) {
    switch (error->code) {
    case PB__ERROR__CODE__INVALID:
    case PB__ERROR__CODE__LIMIT:
    case PB__ERROR__CODE__SYSTEM:
    case PB__ERROR__CODE__STORE:
    case PB__ERROR__CODE__DENIED:
    case PB__ERROR__CODE__DESCRIPTOR_LOST:
        return error_set(-(int)error->code, "%s", error->message);
    default:
        return error_set(ONCECACHE_E_PROTOCOL, "%s", error->message);
    }
}

static Status heartbeat_check(DaemonConn *conn, const Pb__Heartbeat *heartbeat) {
    if (heartbeat->waiting || conn->may_be_slow)
        conn->last_progress_at = conn->last_activity_at;
    if (conn->last_activity_at - conn->last_progress_at > STALL_LIMIT_MS)
        return error_set(STATUS_SILENT, "the daemon at %s has been busy with a request for %s",
                         conn->path, duration_readable(STALL_LIMIT_MS).text);
    return ONCECACHE_OK;
}

Status daemon_conn_receive(DaemonConn *conn, uint64_t until, Frame *out) {
    AUTO(frame_clear) Frame frame = {0};
    Status status;

    do {
        status = daemon_conn_await(conn, until);
        if (status != ONCECACHE_OK)
            return transfer_check(conn, status);
        status = frame_read(&conn->reader, conn->socket.fd, &frame);
    } while (status == ONCECACHE_PENDING);
    TRY(transfer_check(conn, status));

    const Pb__Reply *reply = frame_reply(&frame);
    conn->broken = reply->body_case == PB__REPLY__BODY_HEARTBEAT;
    if (reply->body_case == PB__REPLY__BODY_ERROR) {
        conn->broken = reply->error->fatal;
        return error_from_daemon(reply->error);
    }
    if (reply->body_case == PB__REPLY__BODY_HEARTBEAT)
        TRY(heartbeat_check(conn, reply->heartbeat));
    TRY(frame.payload_status);
    payload_close_fd(frame.payload);
    *out = (Frame){take(frame.message), take(frame.payload), ONCECACHE_OK};
    return ONCECACHE_OK;
}

static Status daemon_conn_exchange(DaemonConn *conn, const Pb__Request *request, Payload *payload,
                                   Frame *reply) {
    TRY(daemon_conn_send(conn, request, payload));
    do {
        frame_clear(reply);
        TRY(daemon_conn_receive(conn, UINT64_MAX, reply));
    } while (conn->broken);
    return ONCECACHE_OK;
}

Status daemon_conn_call(DaemonConn *conn, Pb__Request *request, Payload *payload, Frame *reply) {
    Status status = daemon_conn_exchange(conn, request, payload, reply);

    if (status != STATUS_DESCRIPTOR_LOST)
        return status;
    request->no_descriptor = true;
    return daemon_conn_exchange(conn, request, payload, reply);
}

Status reply_expect(const Frame *frame, Pb__Reply__BodyCase kind) {
    if (frame_reply(frame)->body_case != kind)
        return error_set(ONCECACHE_E_PROTOCOL, "the daemon sent an unexpected reply (%d)",
                         (int)frame_reply(frame)->body_case);
    return ONCECACHE_OK;
}

bool daemon_conn_is_lost(const DaemonConn *conn) {
    return recv_buffer_has_bytes(&conn->reader.recv_buffer) ||
           poll(&(struct pollfd){.fd = conn->socket.fd, .events = POLLIN}, 1, 0) > 0;
}

static Status daemon_conn_connect(DaemonConn *conn, const char *path) {
    /*
     * A frozen daemon's backlog fills up. Only a blocking connect() can wait for room in it, and
     * SO_SNDTIMEO limits that wait.
     */
    struct timeval limit = {(time_t)(conn->timeout_ms / 1000),
                            (long)(conn->timeout_ms % 1000 * 1000)};
    struct timeval brief = {.tv_usec = BLOCKING_READ_MS * 1000L};
    uint64_t deadline = steady_ms() + conn->timeout_ms;
    int result;

    conn->path = strdup(path);
    if (!conn->path)
        return error_no_memory();
    if (!guarded_socket(&conn->socket) ||
        setsockopt(conn->socket.fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) < 0 ||
        setsockopt(conn->socket.fd, SOL_SOCKET, SO_RCVTIMEO, &brief, sizeof brief) < 0)
        return error_from_errno("cannot make a socket");
    do
        result = socket_connect(conn->socket.fd, path);
    while (result < 0 && errno == EINTR && steady_ms() < deadline);
    if (result == 0)
        return ONCECACHE_OK;
    if (errno == EAGAIN || errno == EINTR)
        return timeout_error(conn);
    error_format(errno, "cannot reach a daemon at %s", path);
    return ONCECACHE_E_UNAVAILABLE;
}

/* Another user could listen at the default path in /var/tmp, and serve code for this job to run. */
static Status daemon_conn_check_owner(const DaemonConn *conn) {
    struct ucred peer;

    if (getsockopt(conn->socket.fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0)
        return error_from_errno("cannot identify the daemon at %s", conn->path);
    if (peer.uid != conn->uid)
        return error_set(ONCECACHE_E_UNAVAILABLE, "the daemon at %s belongs to uid %u, not to you",
                         conn->path, peer.uid);
    return ONCECACHE_OK;
}

static Status daemon_conn_hello(DaemonConn *conn, const Endpoint *endpoint) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Hello hello = PB__HELLO__INIT;

    hello.min_version = PROTOCOL_VERSION_MIN;
    hello.max_version = PROTOCOL_VERSION_MAX;
    hello.job = (char *)endpoint->job;
    hello.space = (char *)endpoint->space;
    hello.label = (char *)endpoint->label;
    TRY(daemon_conn_call(conn, REQUEST(HELLO, hello, &hello), NULL, &reply));
    TRY(reply_expect(&reply, PB__REPLY__BODY_WELCOME));
    text_copy_clean(conn->scope, sizeof conn->scope, frame_reply(&reply)->welcome->scope);
    conn->admin_socket = strdup(frame_reply(&reply)->welcome->admin_socket);
    return conn->admin_socket ? ONCECACHE_OK : error_no_memory();
}

static Status daemon_conn_open_at(const Endpoint *endpoint, const char *path, bool own,
                                  DaemonConn **out) {
    AUTO(daemon_conn_close) DaemonConn *conn = malloc(sizeof *conn);

    if (!conn)
        return error_no_memory();
    *conn = (DaemonConn){.socket.fd = -1, .uid = geteuid(), .timeout_ms = endpoint->timeout_ms};
    frame_reader_init(&conn->reader, &pb__reply__descriptor);
    conn->reader.heap_only = true;
    TRY(daemon_conn_connect(conn, path));
    if (own)
        TRY(daemon_conn_check_owner(conn));
    TRY(daemon_conn_hello(conn, endpoint));
    *out = take(conn);
    return ONCECACHE_OK;
}

Status daemon_conn_open(const Endpoint *endpoint, DaemonConn **conn) {
    char folder[PATH_MAX], path[PATH_MAX];

    if (*endpoint->socket)
        return daemon_conn_open_at(endpoint, endpoint->socket, false, conn);

    Status status = daemon_conn_open_at(endpoint, SYSTEM_SOCKET, false, conn);
    if (status != ONCECACHE_E_UNAVAILABLE)
        return status;
    TRY(user_folder_find(folder));
    TRY(path_format(path, "%s/" USER_SOCKET_NAME, folder));
    return daemon_conn_open_at(endpoint, path, true, conn);
}

void daemon_conn_close(DaemonConn *conn) {
    if (!conn)
        return;
    guarded_close(&conn->socket);
    frame_reader_clear(&conn->reader);
    free(conn->path);
    free(conn->admin_socket);
    free(conn);
}
