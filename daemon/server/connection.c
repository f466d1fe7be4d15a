#include "daemon/server/connection.h"

#include <sys/socket.h>
#include <utlist.h>

#include "daemon/runtime/allocate.h"
#include "daemon/server/safe_close.h"

/* Enough for any honest request, and little enough to be quickly spent on a dishonest one. */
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
    SocketFds *socket_fds; /* while it may have descriptors unread */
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
    if (connection->fd >= 0)
        safe_close(connection->fd);
    free(connection);
}

/* It gets its next turn from the loop's idle phase, and not from its socket. */
static void connection_park(Connection *connection) {
    connection->parked = true;
    connection->session->quota->parked++;
    DL_APPEND2(connection->owner->parked, connection, parked_prev, parked_next);
    uv_idle_start(&connection->owner->unparker, on_unpark);
}

static void connection_unpark(Connection *connection) {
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

static void connection_watch(Connection *connection) {
    int events = UV_READABLE;

    if (connection->outgoing || connection->ending)
        events = UV_WRITABLE | UV_DISCONNECT;
    else if (connection->session->request || connection->parked)
        events = UV_DISCONNECT;
    else if (connection->reader.stage == READING_HEADER)
        session_settle(connection->session);
    if (events == UV_READABLE && recv_buffer_has_bytes(&connection->reader.recv_buffer)) {
        connection_park(connection);
        events = UV_DISCONNECT;
    }
    if (events != connection->events)
        uv_poll_start(&connection->poll, events, on_ready);
    connection->events = events;
}

/* Closing waits for the loop, as the sender may be in the middle of the lease table. */
static void connection_break(Connection *connection) {
    log_debug("dropping pid %d: %s", connection->session->peer.pid, error_message());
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

    /* Past its limit a client gets bytes, which hold up nobody else. */
    if (allow_descriptor && payload && payload->fd >= 0)
        allow_descriptor =
            inflight_fds_take(&connection->owner->inflight_fds, &connection->socket_fds,
                              connection->fd, connection->session->quota);

    /* Bytes that wait to be sent keep their entry in memory, whatever the budget there says. */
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
        connection->ending |= !service_handle(session, &frame);
        connection->reader.message_size_max = MESSAGE_SIZE_MAX;
        connection->reader.payload_size_max = PAYLOAD_SIZE_MAX;
    } else if (status < 0) {
        connection->ending = true;
        if (status != ONCECACHE_E_UNAVAILABLE) {
            log_warning("dropping pid %d of uid %u: %s", session->peer.pid, session->peer.uid,
                        error_message());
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

/* The loop's cached time changes only between its turns, and so names them. */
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

/* Asks once for the size, and once for the groups. */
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

/* A fresh socket always has room for this. */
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
    /* Each connection can hold a memfd too, and no one user may take all descriptors. */
    uint64_t limit = MIN(service->settings->limit_connections, descriptor_limit() / 3);

    TRY(peer_identify(fd, peer));
    peer->on_admin_socket = is_admin_socket;
    /* Containers' root shares uid 0 with the host's, and must not lock it out. */
    Status status = quota_enter(&service->quotas, peer->uid,
                                is_admin_socket && peer->uid == 0 ? UINT64_MAX : limit, quota);
    if (status >= 0)
        return status;
    free(peer->groups);
    return client_refuse(fd, status);
}

static Status frame_admit(FrameReader *reader, uint64_t size) {
    return session_charge(CONTAINER_OF(reader, Connection, reader)->session, size);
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
    /* Something that is not our client is refused at its first bytes. */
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
