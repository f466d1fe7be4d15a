/*
 * Each listener either takes a socket from systemd, or binds its path. A socket file that is there
 * already is replaced only if nothing answers on it; a live daemon or a file of another type makes
 * the start fail. Accepted clients go to connection.c. If accept() fails for lack of descriptors or
 * memory, the listener pauses, and its clients wait in the backlog.
 */
#include "daemon/server/server.h"

#include <string.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/default_paths.h"
#include "daemon/runtime/log.h"

#define ACCEPT_PAUSE_MS 100
#define ACCEPTS_PER_TURN 64

/* ---- One listening socket ---- */

static void on_acceptable(uv_poll_t *poll, int status, int events);

static void on_pause_over(uv_timer_t *timer) {
    uv_poll_start(&CONTAINER_OF(timer, Listener, pause)->poll, UV_READABLE, on_acceptable);
}

/* The client stays in the backlog and the socket stays readable, so polling on would spin. */
static void listener_pause(Listener *listener) {
    if (!listener->out_of_descriptors)
        log_warning("cannot accept clients for now: %s", strerror(errno));
    listener->out_of_descriptors = true;
    uv_poll_stop(&listener->poll);
    uv_timer_start(&listener->pause, on_pause_over, ACCEPT_PAUSE_MS, 0);
}

/* Takes `fd`. */
static void listener_add_client(const Listener *listener, int fd) {
    Server *server = listener->server;
    if (connections_add(&server->connections, fd, listener == &server->admin_listener) < 0)
        log_warning("refused a client: %s", error_message());
    else
        uv_timer_stop(&server->idle);
}

static void on_acceptable(uv_poll_t *poll, int status, int events) {
    Listener *listener = CONTAINER_OF(poll, Listener, poll);

    (void)status, (void)events; /* accept4() reports any error */
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0) {
            if (errno == EAGAIN)
                listener->out_of_descriptors = false;
            else if (errno != ECONNABORTED && errno != EINTR)
                listener_pause(listener);
            return;
        }
        listener_add_client(listener, fd);
    }
}

/* Removes the socket that a killed daemon left behind, and nothing else. */
static Status path_clear(const char *path) {
    AUTO(close) int client = -1;
    struct stat found;

    if (lstat(path, &found) < 0)
        return ONCECACHE_OK;
    if (!S_ISSOCK(found.st_mode))
        return error_set(ONCECACHE_E_SYSTEM, "%s exists, and is not a socket", path);
    client = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (client >= 0 && (socket_connect(client, path) == 0 || errno == EAGAIN))
        return error_set(ONCECACHE_E_SYSTEM, "another daemon is listening on %s", path);
    if (errno != ECONNREFUSED || unlink(path) < 0)
        return error_from_errno("cannot replace the socket %s", path);
    return ONCECACHE_OK;
}

/* Older gVisor answers SO_PEERCRED with the caller's own identity, even where there is no peer. */
static bool kernel_identifies_peers(int unconnected) {
    struct ucred peer;

    return getsockopt(unconnected, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0 ||
           peer.pid != getpid();
}

static Status socket_listen(Listener *listener, const char *path) {
    AUTO(close) int fd = -1;
    char folder[PATH_MAX];

    path_parent(folder, path);
    TRY(folder_make(folder, 0755));
    TRY(path_clear(path));
    fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* Anyone may connect, as long as rights can depend on the peer's uid and groups. */
    bool for_all = kernel_identifies_peers(fd);
    if (!for_all)
        log_warning("this kernel does not say who a client is, so only uid %u may use %s",
                    geteuid(), path);
    if (fd < 0 || socket_bind(fd, path) < 0 || chmod(path, for_all ? 0666 : 0600) < 0 ||
        lstat(path, &listener->file) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_from_errno("cannot listen on %s", path);
    listener->path = path;
    listener->fd = take_fd(&fd);
    return ONCECACHE_OK;
}

/* `passed_fd` is -1, or already listens at `path`. */
static Status listener_open(Listener *listener, Server *server, const char *path, int passed_fd) {
    uv_loop_t *loop = server->connections.service->loop;
    *listener = (Listener){.server = server, .fd = passed_fd};
    if (passed_fd < 0)
        TRY(socket_listen(listener, path));
    errno = -uv_poll_init(loop, &listener->poll, listener->fd);
    if (errno != 0)
        return error_from_errno("cannot watch %s", path);
    uv_timer_init(loop, &listener->pause);
    uv_poll_start(&listener->poll, UV_READABLE, on_acceptable);
    listener->open = true;
    return ONCECACHE_OK;
}

/* Accepts a listener that is zeroed, or failed to open. */
static void listener_close(Listener *listener) {
    struct stat found;

    if (!listener->open)
        return;
    if (listener->path && lstat(listener->path, &found) == 0 &&
        found.st_ino == listener->file.st_ino && found.st_dev == listener->file.st_dev)
        unlink(listener->path);
    uv_close((uv_handle_t *)&listener->poll, NULL);
    uv_close((uv_handle_t *)&listener->pause, NULL);
    close(listener->fd);
}

/* ---- The server ---- */

static void on_idle(uv_timer_t *timer) {
    log_info("no client has connected for server.idle_exit");
    uv_stop(timer->loop);
}

void server_configure(Server *server) {
    uint64_t idle_exit_ms = server->connections.service->settings->idle_exit_ms;

    if (idle_exit_ms > 0 && !server->connections.open)
        uv_timer_start(&server->idle, on_idle, idle_exit_ms, 0);
    else
        uv_timer_stop(&server->idle);
}

static void on_last_closed(Connections *connections) {
    server_configure(CONTAINER_OF(connections, Server, connections));
}

/* Containers mount the main socket's folder, so the admin socket should not be inside it. */
static Status admin_socket_check(const Settings *settings) {
    char folder[PATH_MAX];

    path_parent(folder, settings->socket);
    size_t length = strlen(folder);
    if (strncmp(folder, settings->admin_socket, length) == 0 &&
        settings->admin_socket[length] == '/')
        log_warning("admin.socket is within %s: root in a container that mounts that folder "
                    "administers every namespace",
                    folder);
    if (strcmp(settings->socket, settings->admin_socket) == 0)
        return error_set(ONCECACHE_E_INVALID, "admin.socket and server.socket are the same");
    return ONCECACHE_OK;
}

Status server_open(Server *server, Service *service, Activation activation) {
    const Settings *settings = service->settings;

    *server = (Server){0};
    connections_init(&server->connections, service, on_last_closed);
    uv_timer_init(service->loop, &server->idle);
    server_configure(server);
    if (*settings->admin_socket) {
        TRY(admin_socket_check(settings));
        TRY(listener_open(&server->admin_listener, server, settings->admin_socket,
                          activation.admin_fd));
    }
    return listener_open(&server->listener, server, settings->socket, activation.fd);
}

void server_close(Server *server) {
    listener_close(&server->listener);
    listener_close(&server->admin_listener);
    connections_close_all(&server->connections);

    uv_close((uv_handle_t *)&server->idle, NULL);
}
