#include "daemon/fleet/engines/redis/connection.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "daemon/fleet/engines/common/secret_file.h"
#include "daemon/fleet/engines/redis/errors.h"

static void queue_clear(RedisLink *link) {
    free(take(link->queued));
    link->queued_size = 0;
}

void redis_link_close(RedisLink *link) {
    if (link->handle) {
        curl_multi_remove_handle(link->owner, link->handle);
        curl_easy_cleanup(take(link->handle));
    }
    if (link->owner)
        curl_multi_cleanup(take(link->owner));
    redis_reader_close(&link->reader);
    queue_clear(link);
    link->owed = 0;
}

static Status link_close_if_failed(RedisLink *link, Status status) {
    if (status < 0)
        redis_link_close(link);
    return status;
}

static Status link_lost(RedisLink *link) {
    link->stale = link->unproven;
    return error_set(ONCECACHE_E_UNAVAILABLE, "%s closed the connection", link->address->server);
}

/* ---- Sending ---- */

Status redis_link_queue(RedisLink *link, const char *format, ...) {
    char *command = NULL;
    va_list arguments;

    va_start(arguments, format);
    int size = redisvFormatCommand(&command, format, arguments);
    va_end(arguments);
    if (size < 0)
        return error_no_memory();

    char *queued = realloc(link->queued, link->queued_size + (size_t)size);
    if (queued) {
        memcpy(queued + link->queued_size, command, (size_t)size);
        link->queued = queued;
        link->queued_size += (size_t)size;
        link->owed++;
        link->engine.site->requests++;
    }
    redisFreeCommand(command);
    return queued ? ONCECACHE_OK : error_no_memory();
}

static Status link_send(RedisLink *link, const char *data, size_t size) {
    for (uint64_t progress_at = steady_ms(); size > 0;) {
        size_t sent = 0;

        TRY(network_check_stopping(link->engine.site));
        CURLcode code = curl_easy_send(link->handle, data, size, &sent);
        if (code != CURLE_OK && code != CURLE_AGAIN)
            return link_lost(link);
        if (sent > 0) {
            data += sent;
            size -= sent;
            progress_at = steady_ms();
        } else {
            TRY(network_check_patience(link->engine.site, link->address->server, progress_at));
            network_poll(link->fd, POLLOUT);
        }
    }
    return ONCECACHE_OK;
}

Status redis_link_flush(RedisLink *link) {
    Status status = link_send(link, link->queued, link->queued_size);
    queue_clear(link);
    return link_close_if_failed(link, status);
}

/* ---- Receiving ---- */

static Status link_parsed(const RedisLink *link, Status status) {
    if (status != ONCECACHE_E_PROTOCOL)
        return status;
    return error_set(status, "%s does not talk like Redis: %s", link->address->server,
                     error_message());
}

/* Takes what has arrived, without a wait. PENDING if that is no whole reply. */
static Status link_read(RedisLink *link, Reply **reply, uint64_t *progress_at) {
    for (;;) {
        Status status = link_parsed(link, redis_reader_next(&link->reader, reply));
        size_t size = 0;

        if (status != ONCECACHE_PENDING)
            return status;
        TRY(network_check_stopping(link->engine.site));
        CURLcode code = curl_easy_recv(link->handle, link->received, sizeof link->received, &size);
        if (code == CURLE_AGAIN)
            return ONCECACHE_PENDING;
        if (code != CURLE_OK || size == 0)
            return link_lost(link);
        link->unproven = false;
        *progress_at = steady_ms();
        TRY(link_parsed(link, redis_reader_feed(&link->reader, link->received, size)));
    }
}

static Status link_await(RedisLink *link, Reply **reply) {
    uint64_t progress_at = steady_ms();
    Status status;

    while ((status = link_read(link, reply, &progress_at)) == ONCECACHE_PENDING) {
        TRY(network_check_patience(link->engine.site, link->address->server, progress_at));
        network_poll(link->fd, POLLIN);
    }
    return status;
}

Status redis_link_receive(RedisLink *link, Reply **reply) {
    TRY(redis_link_flush(link));
    TRY(link_close_if_failed(link, link_await(link, reply)));
    link->owed--;
    return ONCECACHE_OK;
}

Status redis_link_expect(RedisLink *link, const char *command, int type) {
    AUTO(reply_free) Reply *reply = NULL;

    TRY(redis_link_receive(link, &reply));
    if (reply->type != type)
        return redis_refusal(link->address->server, command, reply);
    return ONCECACHE_OK;
}

Status redis_link_overhear(RedisLink *link, Reply **reply) {
    uint64_t progress_at;

    TRY(redis_link_flush(link));
    Status status = link_read(link, reply, &progress_at);
    if (status == ONCECACHE_PENDING)
        network_poll(link->fd, POLLIN);
    return link_close_if_failed(link, status);
}

bool redis_link_settle(RedisLink *link) {
    Failure earlier;

    failure_keep(&earlier, ONCECACHE_E_SYSTEM);
    while (link->owed > 0) {
        AUTO(reply_free) Reply *reply = NULL;
        redis_link_receive(link, &reply);
    }
    failure_raise(&earlier);
    return link->handle;
}

/* ---- Connecting ---- */

static Status link_await_connection(RedisLink *link) {
    const char *server = link->address->server;
    const CURLMsg *end;
    int count;

    for (uint64_t started_at = steady_ms();;) {
        if (curl_multi_perform(link->owner, &count) != CURLM_OK)
            return error_no_memory();
        if ((end = curl_multi_info_read(link->owner, &count)))
            break;
        TRY(network_check_patience(link->engine.site, server, started_at));
        curl_multi_poll(link->owner, NULL, 0, WAIT_SLICE_MS, NULL);
    }
    if (end->data.result != CURLE_OK)
        return network_failure(server, end->data.result, link->complaint);
    if (curl_easy_getinfo(link->handle, CURLINFO_ACTIVESOCKET, &link->fd) != CURLE_OK ||
        link->fd == CURL_SOCKET_BAD)
        return link_lost(link);
    return ONCECACHE_OK;
}

static Status link_dial(RedisLink *link) {
    const RedisAddress *address = link->address;
    char url[sizeof address->server + 16];

    if (!(link->owner = curl_multi_init()) || !(link->handle = curl_easy_init()))
        return error_no_memory();
    /* The scheme only says whether there is TLS: nothing of HTTP is sent. */
    snprintf(url, sizeof url, "%s://%s", address->tls ? "https" : "http", address->server);
    TRY(network_prepare(link->handle, link->engine.site, url, link->complaint));
    curl_easy_setopt(link->handle, CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(link->handle, CURLOPT_SSL_ENABLE_ALPN, 0L);
    if (curl_easy_setopt(link->handle, CURLOPT_PROXY, "") == CURLE_OUT_OF_MEMORY ||
        curl_multi_add_handle(link->owner, link->handle) != CURLM_OK)
        return error_no_memory();
    return link_await_connection(link);
}

static Status password_read(const char *path, char **password) {
    TRY(secret_file_read(path, password));
    for (size_t end = strlen(*password); end > 0 && strchr("\r\n", (*password)[end - 1]);)
        (*password)[--end] = '\0';
    if (!**password)
        return error_set(ONCECACHE_E_DENIED, "%s (fleet.password_file) is empty", path);
    return ONCECACHE_OK;
}

static Status link_connect(RedisLink *link) {
    const char *path = link->engine.site->settings->password_file, *user = link->address->url.user;
    AUTO(secret_text_free) char *password = NULL;

    if (path[0])
        TRY(password_read(path, &password));
    TRY(redis_reader_open(&link->reader));
    TRY(link_dial(link));
    if (password) {
        TRY(user[0] ? redis_link_queue(link, "AUTH %s %s", user, password)
                    : redis_link_queue(link, "AUTH %s", password));
        TRY(redis_link_expect(link, "AUTH", REDIS_REPLY_STATUS));
    }
    if (link->address->database != 0) {
        TRY(redis_link_queue(link, "SELECT %u", link->address->database));
        TRY(redis_link_expect(link, "SELECT", REDIS_REPLY_STATUS));
    }
    return ONCECACHE_OK;
}

Status redis_link_run(Engine *engine, Conversation *conversation, void *context) {
    RedisLink *link = CONTAINER_OF(engine, RedisLink, engine);
    Status status;

    do {
        link->unproven = link->handle;
        link->stale = false;
        TRY(network_check_stopping(link->engine.site));
        if (!link->handle)
            TRY(link_close_if_failed(link, link_connect(link)));
        status = conversation(link, context);
    } while (link->stale);

    redis_link_settle(link);
    /* The next connection may have another password, or find a new primary under the same name. */
    if (status == ONCECACHE_E_DENIED || status == ONCECACHE_E_PROTOCOL)
        redis_link_close(link);
    return status;
}
