#include "daemon/server/admission.h"

#include <sys/socket.h>

#include "daemon/runtime/allocate.h"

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

Status client_admit(Service *service, int fd, bool is_admin_socket, Peer *peer, Quota **quota) {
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
