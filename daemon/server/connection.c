/*
 * A connection goes round these steps:
 *
 * 1. Read one frame. Its bytes are charged to the uid's quota as soon as its header is known.
 * 2. Give the frame to the service, and read nothing more while that request is open.
 * 3. Write the reply, and read nothing more until it is out.
 *
 * So a client that floods, or never reads, holds up only itself. A uid that has used up its time in
 * this turn of the loop has its connections parked, and they are served in order in later turns.
 *
 * A malformed or oversized frame gets an Error, and then the connection closes. A failed write
 * drops what is queued, and closes it on the next turn of the loop.
 *
 * This uses uv_poll with our own sendmsg() and recvmsg(), because libuv's pipes queue received
 * descriptors without limit.
 */
#include "daemon/server/connection.h"

#include <assert.h>
#include <sys/socket.h>
#include <utlist.h>

#include "daemon/runtime/allocate.h"
#include "daemon/runtime/memory_claim.h"
#include "daemon/server/safe_close.h"
#include "daemon/service/service.h"

/*
 * What unpacking may allocate beyond a message's size: enough for any valid request, and little
 * enough that one which expands without bound is refused quickly.
 */
#define UNPACK_MARGIN (2 * MIB)

typedef struct Outgoing {
    FrameWriter writer;
    struct Outgoing *next;
} Outgoing;

struct Connection {
    uv_poll_t poll;
    int fd;
    int events; /* what `poll` watches for */
    Connections *owner;
    Transport transport;
    Session *session;
    FrameReader reader;
    MemoryClaim claim;     /* for a payload that is arriving as bytes */
    SocketFds *socket_fds; /* NULL unless the client may have unread descriptors */
    Outgoing *outgoing;    /* at most a heartbeat and a reply */
    bool ending;           /* close once `outgoing` is empty */
    bool parked;
    Connection *prev, *next, *parked_prev, *parked_next;
};

static void on_ready(uv_poll_t *poll, int status, int events);
static void on_unpark(uv_idle_t *idle);

static void outgoing_pop(Connection *connection) {
    Outgoing *first = connection->outgoing;

    connection->outgoing = first->next;
    frame_writer_clear(&first->writer);
    free(first);
}

static void on_closed(uv_handle_t *handle) {
    Connection *connection = CONTAINER_OF(handle, Connection, poll);

    while (connection->outgoing)
        outgoing_pop(connection);
    frame_reader_clear(&connection->reader);
    memory_claim_end(&connection->claim);
    if (connection->fd >= 0)
        safe_close(connection->fd);
    free(connection);
}

/*
 * A parked connection is next served from the loop's idle phase, and not when its socket is ready.
 */
static void connection_park(Connection *connection) {
    assert(!connection->parked);
    connection->parked = true;
    connection->session->quota->parked++;
    DL_APPEND2(connection->owner->parked, connection, parked_prev, parked_next);
    uv_idle_start(&connection->owner->unparker, on_unpark);
}

static void connection_unpark(Connection *connection) {
    assert(connection->parked && connection->session->quota->parked > 0);
    DL_DELETE2(connection->owner->parked, connection, parked_prev, parked_next);
    connection->session->quota->parked--;
    connection->parked = false;
}

static void connection_close(Connection *connection) {
    Connections *owner = connection->owner;

    if (connection->parked)
        connection_unpark(connection);

    DL_DELETE(owner->open, connection);
    uv_close((uv_handle_t *)&connection->poll, on_closed);
    inflight_fds_adopt_socket(&owner->inflight_fds, &connection->socket_fds, &connection->fd);
    service_disconnect(connection->session);
    if (!owner->open)
        owner->on_last_closed(owner);
}

/* Polls for what the connection needs next. */
static void connection_watch(Connection *connection) {
    int events = UV_READABLE;

    if (connection->outgoing || connection->ending)
        events = UV_WRITABLE | UV_DISCONNECT;
    else if (connection->session->request || connection->parked)
        events = UV_DISCONNECT;
    else if (connection->reader.stage == READING_HEADER)
        session_settle(connection->session);
    /* The socket will not signal input that is in the receive buffer already. */
    if (events == UV_READABLE && recv_buffer_has_bytes(&connection->reader.recv_buffer)) {
        connection_park(connection);
        events = UV_DISCONNECT;
    }
    if (events != connection->events)
        uv_poll_start(&connection->poll, events, on_ready);
    connection->events = events;
}

/* Does not close yet: the sender may be the lease table, which closing would re-enter. */
static void connection_break(Connection *connection) {
    log_debug("closing the connection of pid %d: %s", connection->session->peer.pid,
              error_message());
    while (connection->outgoing)
        outgoing_pop(connection);
    connection->ending = true;
    shutdown(connection->fd, SHUT_RDWR);
}

static void connection_flush(Connection *connection) {
    Status status = ONCECACHE_OK;

    while (connection->outgoing &&
           (status = frame_write(&connection->outgoing->writer, connection->fd)) == ONCECACHE_OK)
        outgoing_pop(connection);
    if (status < 0)
        connection_break(connection);
}

static void connection_send(Transport *transport, const Pb__Reply *reply, Payload *payload,
                            bool allow_descriptor) {
    Connection *connection = CONTAINER_OF(transport, Connection, transport);

    if (connection->outgoing && reply->body_case == PB__REPLY__BODY_HEARTBEAT)
        return;

    /* A uid with too many unread descriptors gets the payload as bytes instead. */
    if (allow_descriptor && payload && payload->fd >= 0)
        allow_descriptor =
            inflight_fds_take(&connection->owner->inflight_fds, &connection->socket_fds,
                              connection->fd, connection->session->quota);

    /*
     * Unsent bytes keep their entry in memory beyond memory.max_size, so they count against the
     * uid's quota. A Read has been charged already.
     */
    Pb__Error refusal;
    Pb__Reply instead = *REPLY(ERROR, error, &refusal);
    if (payload && reply->body_case != PB__REPLY__BODY_ATTACHMENTS &&
        !(allow_descriptor && payload->fd >= 0) &&
        session_charge(connection->session, payload->size) < 0) {
        refusal = error_for_wire(ONCECACHE_E_LIMIT, false);
        reply = &instead;
        payload = NULL;
    }

    Outgoing *outgoing = NEW(Outgoing);
    LL_APPEND(connection->outgoing, outgoing);
    if (frame_writer_init(&outgoing->writer, reply, payload, allow_descriptor) < 0)
        connection_break(connection);
    connection_flush(connection);
    connection_watch(connection);
}

static void connection_read(Connection *connection) {
    Session *session = connection->session;
    Frame frame;

    Status status = frame_read(&connection->reader, connection->fd, &frame);
    if (status == ONCECACHE_OK) {
        memory_claim_end(&connection->claim);
        connection->ending |= !service_handle(session, &frame);
        connection->reader.message_size_max = MESSAGE_SIZE_MAX;
        connection->reader.payload_size_max = PAYLOAD_SIZE_MAX;
    } else if (status < 0) {
        connection->ending = true;
        if (status != ONCECACHE_E_UNAVAILABLE) {
            log_warning("closing the connection of pid %d of uid %u: %s", session->peer.pid,
                        session->peer.uid, error_message());
            Pb__Error error = error_for_wire(status, true);
            session_send(session, REPLY(ERROR, error, &error), NULL, false);
        }
    }
}

/* Closes the connection, or watches it for what comes next. */
static void connection_update(Connection *connection, bool gone) {
    if (gone || (connection->ending && !connection->outgoing))
        connection_close(connection);
    else
        connection_watch(connection);
}

/* The loop's cached time changes only between its turns, so it serves as the turn's id. */
static void connection_take_turn(Connection *connection) {
    uint64_t began = uv_hrtime();

    connection_read(connection);
    quota_spend_time(connection->session->quota, session_now(connection->session),
                     uv_hrtime() - began);
}

static void on_unpark(uv_idle_t *idle) {
    Connections *owner = CONTAINER_OF(idle, Connections, unparker);
    Connection *connection, *next;

    DL_FOREACH_SAFE2 (owner->parked, connection, next, parked_next) {
        if (!quota_has_time(connection->session->quota, session_now(connection->session)))
            continue;
        connection_unpark(connection);
        connection_take_turn(connection);
        connection_update(connection, false);
    }
    if (!owner->parked)
        uv_idle_stop(idle);
}

static void connection_serve(Connection *connection) {
    Quota *quota = connection->session->quota;

    session_touch(connection->session);
    if (quota->parked == 0 && quota_has_time(quota, session_now(connection->session)))
        connection_take_turn(connection);
    else
        connection_park(connection);
}

static void on_ready(uv_poll_t *poll, int status, int events) {
    Connection *connection = CONTAINER_OF(poll, Connection, poll);
    bool gone = status < 0 || (events & UV_DISCONNECT);

    if (!gone && (events & UV_WRITABLE))
        connection_flush(connection);
    else if (!gone && connection->events == UV_READABLE)
        connection_serve(connection);
    connection_update(connection, gone);
}

void connections_init(Connections *connections, Service *service,
                      void (*on_last_closed)(Connections *connections)) {
    *connections = (Connections){.service = service, .on_last_closed = on_last_closed};
    inflight_fds_init(&connections->inflight_fds, service);
    uv_idle_init(service->loop, &connections->unparker);
}

/* ---- Admitting a client ---- */

/* SO_PEERGROUPS is asked twice: first for the size of the list, and then for the groups. */
static Status peer_identify(int fd, Peer *peer) {
    struct ucred identity;
    socklen_t size = 0;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &identity, &(socklen_t){sizeof identity}) < 0)
        return error_from_errno("cannot identify a client");
    *peer = (Peer){.uid = identity.uid, .gid = identity.gid, .pid = identity.pid};
    (void)getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size);
    peer->groups = allocate(size, 1);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, peer->groups, &size) == 0)
        peer->group_count = size / sizeof(gid_t);
    return ONCECACHE_OK;
}

/* Sends an Error without queueing it: a new socket always has room for one. */
static Status client_refuse(int fd, Status status) {
    AUTO(frame_writer_clear) FrameWriter writer = {0};
    Pb__Error error = error_for_wire(status, true);
    Failure cause;

    failure_keep(&cause, status);
    if (frame_writer_init(&writer, REPLY(ERROR, error, &error), NULL, false) >= 0)
        (void)frame_write(&writer, fd);
    return failure_raise(&cause);
}

/* Gives the peer and its quota, for service_connect(). A client that is refused is told why. */
static Status client_admit(Service *service, int fd, bool is_admin_socket, Peer *peer,
                           Quota **quota) {
    /* A connection can hold a memfd as well as its socket, and no uid may use up all descriptors.
     */
    uint64_t limit = MIN(service->settings->limit_connections, descriptor_limit() / 3);

    TRY(peer_identify(fd, peer));
    peer->on_admin_socket = is_admin_socket;
    /* Root in a container is uid 0 too, and must not lock the host's root out of the admin socket.
     */
    Status status = quota_enter(&service->quotas, peer->uid,
                                is_admin_socket && peer->uid == 0 ? UINT64_MAX : limit, quota);
    if (status >= 0)
        return status;
    free(peer->groups);
    return client_refuse(fd, status);
}

static Status frame_admit(FrameReader *reader, uint64_t size) {
    Connection *connection = CONTAINER_OF(reader, Connection, reader);

    TRY(session_charge(connection->session, size));
    return memory_claim(&connection->claim, reader->header.flags & FRAME_HAS_DESCRIPTOR ? 0 : size);
}

Status connections_add(Connections *connections, int fd, bool is_admin_socket) {
    AUTO(free) Connection *connection = NEW(Connection);
    Service *service = connections->service;
    Quota *quota;
    Peer peer;

    Status status = client_admit(service, fd, is_admin_socket, &peer, &quota);
    if (status >= 0 && (errno = -uv_poll_init(service->loop, &connection->poll, fd)) != 0) {
        status = error_from_errno("cannot watch a client");
        quota_leave(&service->quotas, quota);
        free(peer.groups);
    }
    if (status < 0) {
        safe_close(fd);
        return status;
    }

    connection->fd = fd;
    connection->owner = connections;
    connection->transport.send = connection_send;
    connection->session = service_connect(service, &connection->transport, peer, quota);
    frame_reader_init(&connection->reader, &pb__request__descriptor);
    connection->reader.admit = frame_admit;
    connection->reader.recv_buffer.discard = safe_close;
    connection->reader.unpack_margin = UNPACK_MARGIN;
    /* Small limits until the first frame is in, so that another protocol is refused at once. */
    connection->reader.message_size_max = GREETING_SIZE_MAX;
    connection->reader.payload_size_max = 0;
    DL_APPEND(connections->open, connection);
    connection_watch(take(connection));
    return ONCECACHE_OK;
}

void connections_close_all(Connections *connections) {
    while (connections->open)
        connection_close(connections->open);
    inflight_fds_close(&connections->inflight_fds);
    uv_close((uv_handle_t *)&connections->unparker, NULL);
}
