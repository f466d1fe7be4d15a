#include "client/lib/connection.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/default_paths.h"
#include "base/quantity.h"
#include "base/text.h"

/* Heartbeats show that the daemon's loop turns, not that its disk does. */
#define STALL_LIMIT_MS (UINT64_C(2) * 60 * 1000)

/* How long a read may block by itself. That is quicker than poll(), which takes over after it. */
#define BRIEF_WAIT_MS 20
/* A hit takes the daemon less time than it takes to put a core to sleep and wake it. */
#define SPIN_NS 50000
#define SPIN_PAUSE_MAX 64

static Status silence_error(const Link *link) {
    return error_set(STATUS_SILENT, "the daemon at %s has not answered for %s", link->path,
                     duration_readable(link->timeout_ms).text);
}

/* OK if the socket is ready; PENDING at `until`, or after a signal. */
static Status link_poll(Link *link, short events, uint64_t until) {
    struct pollfd watched = {.fd = link->socket.fd, .events = events};
    uint64_t silent_at = link->heard_at + link->timeout_ms, now = steady_ms();
    uint64_t end = MIN(until, silent_at);
    int ready = poll(&watched, 1, (int)MIN(end - MIN(end, now), INT_MAX));

    if (ready > 0) {
        link->heard_at = steady_ms();
        return ONCECACHE_OK;
    }
    if (ready < 0 && errno != EINTR)
        return error_from_errno("cannot wait for the daemon");
    return ready == 0 && steady_ms() >= silent_at ? silence_error(link) : ONCECACHE_PENDING;
}

/*
 * Watches for a reply without sleeping. That is wasted where the daemon needs this core, or has
 * more to do, so each time that it fails more requests go without it.
 */
static Status link_spin(Link *link) {
    uint64_t until = clock_ns(CLOCK_MONOTONIC) + SPIN_NS;
    Status status;

    if (link->spins_to_skip > 0) {
        link->spins_to_skip--;
        return ONCECACHE_PENDING;
    }
    do
        status = recv_buffer_refill(&link->reader.recv_buffer, link->socket.fd, false);
    while (status == ONCECACHE_PENDING && clock_ns(CLOCK_MONOTONIC) < until);
    link->spin_pause =
        status == ONCECACHE_PENDING ? MIN(2 * link->spin_pause + 1, SPIN_PAUSE_MAX) : 0;
    link->spins_to_skip = link->spin_pause;
    return status;
}

/* As link_poll(). A frame may be here already, or come within the brief wait. */
static Status link_await(Link *link, uint64_t until) {
    FrameReader *reader = &link->reader;

    if (recv_buffer_has_bytes(&reader->recv_buffer))
        return ONCECACHE_OK;
    if (reader->stage != READING_HEADER || reader->filled || until < steady_ms() + BRIEF_WAIT_MS)
        return link_poll(link, POLLIN, until);

    Status status = link_spin(link);
    if (status == ONCECACHE_PENDING)
        status = recv_buffer_refill(&reader->recv_buffer, link->socket.fd, true);
    if (status == ONCECACHE_OK)
        link->heard_at = steady_ms();
    /* After a signal too, if only for a look: frequent ones must not hide a silence. */
    return status == ONCECACHE_PENDING ? link_poll(link, POLLIN, errno == EINTR ? 0 : until)
                                       : status;
}

/* Names the daemon in what the framing says. */
static Status transfer_check(const Link *link, Status status) {
    if (status == ONCECACHE_E_UNAVAILABLE)
        return error_set(status, "the daemon at %s closed the connection", link->path);
    return status;
}

/* These wait for the disk on purpose. */
static bool request_is_patient(const Pb__Request *request) {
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

/* A daemon that refuses a frame at its header says why, and hangs up before we have sent it all. */
static Status link_read_refusal(Link *link) {
    AUTO(frame_clear) Frame frame = {0};
    Status status = link_receive(link, 0, &frame);

    link->broken = true;
    return status < 0 ? status : transfer_check(link, ONCECACHE_E_UNAVAILABLE);
}

Status link_send(Link *link, const Pb__Request *request, Payload *payload) {
    AUTO(frame_writer_clear) FrameWriter writer = {0};
    Status status;

    TRY(frame_writer_init(&writer, request, payload, !request->no_descriptor));
    link->broken = true;
    link->heard_at = steady_ms();
    while ((status = frame_write(&writer, link->socket.fd)) == ONCECACHE_PENDING)
        TRY(link_poll(link, POLLOUT, UINT64_MAX));
    if (status == ONCECACHE_E_UNAVAILABLE)
        return link_read_refusal(link);
    TRY(status);
    link->progressed_at = link->heard_at;
    link->patient = request_is_patient(request);
    link->broken = request->body_case != PB__REQUEST__BODY_RENEW;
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

static Status heartbeat_check(Link *link, const Pb__Heartbeat *heartbeat) {
    if (heartbeat->waiting || link->patient)
        link->progressed_at = link->heard_at;
    if (link->heard_at - link->progressed_at > STALL_LIMIT_MS)
        return error_set(STATUS_SILENT, "the daemon at %s has been busy with a request for %s",
                         link->path, duration_readable(STALL_LIMIT_MS).text);
    return ONCECACHE_OK;
}

Status link_receive(Link *link, uint64_t until, Frame *out) {
    AUTO(frame_clear) Frame frame = {0};
    Status status;

    do {
        status = link_await(link, until);
        if (status != ONCECACHE_OK)
            return transfer_check(link, status);
        status = frame_read(&link->reader, link->socket.fd, &frame);
    } while (status == ONCECACHE_PENDING);
    TRY(transfer_check(link, status));

    const Pb__Reply *reply = frame_reply(&frame);
    link->broken = reply->body_case == PB__REPLY__BODY_HEARTBEAT;
    if (reply->body_case == PB__REPLY__BODY_ERROR) {
        link->broken = reply->error->fatal;
        return error_from_daemon(reply->error);
    }
    if (reply->body_case == PB__REPLY__BODY_HEARTBEAT)
        TRY(heartbeat_check(link, reply->heartbeat));
    TRY(frame.payload_status);
    payload_close_fd(frame.payload);
    *out = (Frame){take(frame.message), take(frame.payload), ONCECACHE_OK};
    return ONCECACHE_OK;
}

static Status link_exchange(Link *link, const Pb__Request *request, Payload *payload,
                            Frame *reply) {
    TRY(link_send(link, request, payload));
    do {
        frame_clear(reply);
        TRY(link_receive(link, UINT64_MAX, reply));
    } while (link->broken);
    return ONCECACHE_OK;
}

Status link_call(Link *link, Pb__Request *request, Payload *payload, Frame *reply) {
    Status status = link_exchange(link, request, payload, reply);

    if (status != STATUS_DESCRIPTOR_LOST)
        return status;
    request->no_descriptor = true;
    return link_exchange(link, request, payload, reply);
}

Status reply_expect(const Frame *frame, Pb__Reply__BodyCase kind) {
    if (frame_reply(frame)->body_case != kind)
        return error_set(ONCECACHE_E_PROTOCOL, "the daemon sent an unexpected reply (%d)",
                         (int)frame_reply(frame)->body_case);
    return ONCECACHE_OK;
}

bool link_is_lost(const Link *link) {
    return recv_buffer_has_bytes(&link->reader.recv_buffer) ||
           poll(&(struct pollfd){.fd = link->socket.fd, .events = POLLIN}, 1, 0) > 0;
}

static Status link_connect(Link *link, const char *path) {
    /* A frozen daemon's backlog fills up, and only a blocking connect() can wait with a limit. */
    struct timeval limit = {(time_t)(link->timeout_ms / 1000),
                            (long)(link->timeout_ms % 1000 * 1000)};
    struct timeval brief = {.tv_usec = BRIEF_WAIT_MS * 1000L};
    uint64_t deadline = steady_ms() + link->timeout_ms;
    int result;

    link->path = strdup(path);
    if (!link->path)
        return error_no_memory();
    if (!guarded_socket(&link->socket) ||
        setsockopt(link->socket.fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) < 0 ||
        setsockopt(link->socket.fd, SOL_SOCKET, SO_RCVTIMEO, &brief, sizeof brief) < 0)
        return error_from_errno("cannot make a socket");
    do
        result = socket_connect(link->socket.fd, path);
    while (result < 0 && errno == EINTR && steady_ms() < deadline);
    if (result == 0)
        return ONCECACHE_OK;
    if (errno == EAGAIN || errno == EINTR)
        return silence_error(link);
    error_format(errno, "cannot reach a daemon at %s", path);
    return ONCECACHE_E_UNAVAILABLE;
}

/* Entries are code, and anyone can make a folder in /var/tmp. */
static Status link_check_own(const Link *link) {
    struct ucred peer;

    if (getsockopt(link->socket.fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0)
        return error_from_errno("cannot identify the daemon at %s", link->path);
    if (peer.uid != link->uid)
        return error_set(ONCECACHE_E_UNAVAILABLE, "the daemon at %s belongs to uid %u, not to you",
                         link->path, peer.uid);
    return ONCECACHE_OK;
}

static Status link_greet(Link *link, const Endpoint *endpoint) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Hello hello = PB__HELLO__INIT;

    hello.min_version = PROTOCOL_VERSION_MIN;
    hello.max_version = PROTOCOL_VERSION_MAX;
    hello.job = (char *)endpoint->job;
    hello.space = (char *)endpoint->space;
    hello.label = (char *)endpoint->label;
    TRY(link_call(link, REQUEST(HELLO, hello, &hello), NULL, &reply));
    TRY(reply_expect(&reply, PB__REPLY__BODY_WELCOME));
    text_copy_clean(link->scope, sizeof link->scope, frame_reply(&reply)->welcome->scope);
    link->admin_socket = strdup(frame_reply(&reply)->welcome->admin_socket);
    return link->admin_socket ? ONCECACHE_OK : error_no_memory();
}

static Status link_open_at(const Endpoint *endpoint, const char *path, bool own, Link **out) {
    AUTO(link_close) Link *link = malloc(sizeof *link);

    if (!link)
        return error_no_memory();
    *link = (Link){.socket.fd = -1, .uid = geteuid(), .timeout_ms = endpoint->timeout_ms};
    frame_reader_init(&link->reader, &pb__reply__descriptor);
    link->reader.heap_only = true;
    TRY(link_connect(link, path));
    if (own)
        TRY(link_check_own(link));
    TRY(link_greet(link, endpoint));
    *out = take(link);
    return ONCECACHE_OK;
}

Status link_open(const Endpoint *endpoint, Link **link) {
    char folder[PATH_MAX], path[PATH_MAX];

    if (*endpoint->socket)
        return link_open_at(endpoint, endpoint->socket, false, link);

    Status status = link_open_at(endpoint, SYSTEM_SOCKET, false, link);
    if (status != ONCECACHE_E_UNAVAILABLE)
        return status;
    TRY(user_folder_find(folder));
    TRY(path_format(path, "%s/" USER_SOCKET_NAME, folder));
    return link_open_at(endpoint, path, true, link);
}

void link_close(Link *link) {
    if (!link)
        return;
    guarded_close(&link->socket);
    frame_reader_clear(&link->reader);
    free(link->path);
    free(link->admin_socket);
    free(link);
}
