/*
 * libcurl opens the socket and does TLS, and hiredis formats commands and parses replies.
 * Connecting reads the password file, dials, and sends AUTH and SELECT. Every wait fails after
 * fleet.timeout without progress. Any failure to send or to parse closes the connection, since
 * replies could no longer be matched to commands.
 */
#include "daemon/fleet/engines/redis/connection.h"

#include <assert.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "daemon/fleet/engines/common/secret_file.h"

/* ---- The address ---- */

#define DEFAULT_PORT 6379

Status redis_address_parse(RedisAddress *address, const FleetSettings *settings) {
    const Url *url = &address->url;
    uint64_t database = 0;

    TRY(url_parse(&address->url, settings->url, "fleet.url", "fleet.password_file"));
    if (url->path[0] &&
        (!decimal_parse(url->path, strlen(url->path), &database) || database > INT_MAX))
        return error_set(ONCECACHE_E_INVALID,
                         "after the host in fleet.url comes only a database's number, such as /0");
    /* Other clients read a single word before '@' as the password, so this may be one. */
    if (url->user[0] && !settings->password_file[0])
        return error_set(ONCECACHE_E_INVALID,
                         "what stands before '@' in fleet.url is a user's name, never a password; "
                         "name a file with the password in fleet.password_file");

    address->tls =
        url_has_scheme(settings->url, "rediss") || url_has_scheme(settings->url, "valkeys");
    if (settings->ca_file[0] && !address->tls)
        return error_set(ONCECACHE_E_INVALID,
                         "fleet.ca_file is set, but fleet.url does not use TLS; start it with "
                         "rediss://");
    address->database = (unsigned)database;
    snprintf(address->server, sizeof address->server, "%s:%u", url->host,
             url->port ? url->port : DEFAULT_PORT);
    return ONCECACHE_OK;
}

/* ---- Closing ---- */

static void queue_clear(RedisConn *redis) {
    free(take(redis->queued));
    redis->queued_size = 0;
}

void redis_conn_close(RedisConn *redis) {
    if (redis->handle) {
        curl_multi_remove_handle(redis->multi, redis->handle);
        curl_easy_cleanup(take(redis->handle));
    }
    if (redis->multi)
        curl_multi_cleanup(take(redis->multi));
    redis_reader_close(&redis->reader);
    queue_clear(redis);
    redis->pending_replies = 0;
}

static Status conn_close_if_failed(RedisConn *redis, Status status) {
    if (status < 0)
        redis_conn_close(redis);
    return status;
}

static Status conn_lost_error(RedisConn *redis) {
    redis->stale = redis->reused;
    return error_set(ONCECACHE_E_UNAVAILABLE, "%s closed the connection", redis->address->server);
}

/* ---- Sending ---- */

Status redis_conn_queue(RedisConn *redis, const char *format, ...) {
    char *command = NULL;
    va_list arguments;

    va_start(arguments, format);
    int size = redisvFormatCommand(&command, format, arguments);
    va_end(arguments);
    if (size < 0)
        return error_no_memory();

    char *queued = realloc(redis->queued, redis->queued_size + (size_t)size);
    if (queued) {
        memcpy(queued + redis->queued_size, command, (size_t)size);
        redis->queued = queued;
        redis->queued_size += (size_t)size;
        redis->pending_replies++;
        redis->conn.engine->requests++;
    }
    redisFreeCommand(command);
    return queued ? ONCECACHE_OK : error_no_memory();
}

static Status conn_send(RedisConn *redis, const char *data, size_t size) {
    for (uint64_t progress_at = steady_ms(); size > 0;) {
        size_t sent = 0;

        TRY(network_check_stopping(redis->conn.engine));
        CURLcode code = curl_easy_send(redis->handle, data, size, &sent);
        if (code != CURLE_OK && code != CURLE_AGAIN)
            return conn_lost_error(redis);
        if (sent > 0) {
            data += sent;
            size -= sent;
            progress_at = steady_ms();
        } else {
            TRY(network_check_timeout(redis->conn.engine, redis->address->server, progress_at));
            network_poll(redis->fd, POLLOUT);
        }
    }
    return ONCECACHE_OK;
}

Status redis_conn_flush(RedisConn *redis) {
    Status status = conn_send(redis, redis->queued, redis->queued_size);
    queue_clear(redis);
    return conn_close_if_failed(redis, status);
}

/* ---- Receiving ---- */

static Status conn_wrap_parse_error(const RedisConn *redis, Status status) {
    if (status != ONCECACHE_E_PROTOCOL)
        return status;
    return error_set(status, "%s does not talk like Redis: %s", redis->address->server,
                     error_message());
}

/* Reads what has arrived, without waiting. PENDING if that is not yet a whole reply. */
static Status conn_read(RedisConn *redis, Reply **reply, uint64_t *progress_at) {
    for (;;) {
        Status status = conn_wrap_parse_error(redis, redis_reader_next(&redis->reader, reply));
        size_t size = 0;

        if (status != ONCECACHE_PENDING)
            return status;
        TRY(network_check_stopping(redis->conn.engine));
        CURLcode code =
            curl_easy_recv(redis->handle, redis->received, sizeof redis->received, &size);
        if (code == CURLE_AGAIN)
            return ONCECACHE_PENDING;
        if (code != CURLE_OK || size == 0)
            return conn_lost_error(redis);
        redis->reused = false;
        *progress_at = steady_ms();
        TRY(conn_wrap_parse_error(redis, redis_reader_feed(&redis->reader, redis->received, size)));
    }
}

static Status conn_await(RedisConn *redis, Reply **reply) {
    uint64_t progress_at = steady_ms();
    Status status;

    while ((status = conn_read(redis, reply, &progress_at)) == ONCECACHE_PENDING) {
        TRY(network_check_timeout(redis->conn.engine, redis->address->server, progress_at));
        network_poll(redis->fd, POLLIN);
    }
    return status;
}

Status redis_conn_receive(RedisConn *redis, Reply **reply) {
    assert(redis->handle && redis->pending_replies > 0);
    TRY(redis_conn_flush(redis));
    TRY(conn_close_if_failed(redis, conn_await(redis, reply)));
    redis->pending_replies--;
    return ONCECACHE_OK;
}

Status redis_conn_expect(RedisConn *redis, const char *command, int type) {
    AUTO(reply_free) Reply *reply = NULL;

    TRY(redis_conn_receive(redis, &reply));
    if (reply->type != type)
        return redis_reply_error(redis->address->server, command, reply);
    return ONCECACHE_OK;
}

Status redis_conn_poll_message(RedisConn *redis, Reply **reply) {
    uint64_t progress_at;

    TRY(redis_conn_flush(redis));
    Status status = conn_read(redis, reply, &progress_at);
    if (status == ONCECACHE_PENDING)
        network_poll(redis->fd, POLLIN);
    return conn_close_if_failed(redis, status);
}

bool redis_conn_drain(RedisConn *redis) {
    Failure earlier;

    failure_keep(&earlier, ONCECACHE_E_SYSTEM);
    while (redis->pending_replies > 0) {
        AUTO(reply_free) Reply *reply = NULL;
        redis_conn_receive(redis, &reply);
    }
    failure_raise(&earlier);
    return redis->handle;
}

/* ---- Connecting ---- */

static Status conn_await_connection(RedisConn *redis) {
    const char *server = redis->address->server;
    const CURLMsg *end;
    int count;

    for (uint64_t started_at = steady_ms();;) {
        if (curl_multi_perform(redis->multi, &count) != CURLM_OK)
            return error_no_memory();
        if ((end = curl_multi_info_read(redis->multi, &count)))
            break;
        TRY(network_check_timeout(redis->conn.engine, server, started_at));
        curl_multi_poll(redis->multi, NULL, 0, WAIT_SLICE_MS, NULL);
    }
    if (end->data.result != CURLE_OK)
        return network_error(server, end->data.result, redis->errbuf);
    if (curl_easy_getinfo(redis->handle, CURLINFO_ACTIVESOCKET, &redis->fd) != CURLE_OK ||
        redis->fd == CURL_SOCKET_BAD)
        return conn_lost_error(redis);
    return ONCECACHE_OK;
}

static Status conn_dial(RedisConn *redis) {
    const RedisAddress *address = redis->address;
    char url[sizeof address->server + 16];

    if (!(redis->multi = curl_multi_init()) || !(redis->handle = curl_easy_init()))
        return error_no_memory();
    /* The scheme only says whether there is TLS: nothing of HTTP is sent. */
    snprintf(url, sizeof url, "%s://%s", address->tls ? "https" : "http", address->server);
    TRY(network_prepare(redis->handle, redis->conn.engine, url, redis->errbuf));
    curl_easy_setopt(redis->handle, CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(redis->handle, CURLOPT_SSL_ENABLE_ALPN, 0L);
    if (curl_easy_setopt(redis->handle, CURLOPT_PROXY, "") == CURLE_OUT_OF_MEMORY ||
        curl_multi_add_handle(redis->multi, redis->handle) != CURLM_OK)
        return error_no_memory();
    return conn_await_connection(redis);
}

static Status password_read(const char *path, char **password) {
    TRY(secret_file_read(path, password));
    for (size_t end = strlen(*password); end > 0 && strchr("\r\n", (*password)[end - 1]);)
        (*password)[--end] = '\0';
    if (!**password)
        return error_set(ONCECACHE_E_DENIED, "%s (fleet.password_file) is empty", path);
    return ONCECACHE_OK;
}

static Status conn_connect(RedisConn *redis) {
    const char *path = redis->conn.engine->settings->password_file,
               *user = redis->address->url.user;
    AUTO(secret_text_free) char *password = NULL;

    if (path[0])
        TRY(password_read(path, &password));
    TRY(redis_reader_open(&redis->reader));
    TRY(conn_dial(redis));
    if (password) {
        TRY(user[0] ? redis_conn_queue(redis, "AUTH %s %s", user, password)
                    : redis_conn_queue(redis, "AUTH %s", password));
        TRY(redis_conn_expect(redis, "AUTH", REDIS_REPLY_STATUS));
    }
    if (redis->address->database != 0) {
        TRY(redis_conn_queue(redis, "SELECT %u", redis->address->database));
        TRY(redis_conn_expect(redis, "SELECT", REDIS_REPLY_STATUS));
    }
    return ONCECACHE_OK;
}

Status redis_conn_run(EngineConn *conn, RedisExchange *exchange, void *context) {
    RedisConn *redis = CONTAINER_OF(conn, RedisConn, conn);
    Status status;

    assert(redis->pending_replies == 0);
    do {
        redis->reused = redis->handle;
        redis->stale = false;
        TRY(network_check_stopping(redis->conn.engine));
        if (!redis->handle)
            TRY(conn_close_if_failed(redis, conn_connect(redis)));
        status = exchange(redis, context);
    } while (redis->stale);

    redis_conn_drain(redis);
    /* The next connection may have another password, or find a new primary under the same name. */
    if (status == ONCECACHE_E_DENIED || status == ONCECACHE_E_PROTOCOL)
        redis_conn_close(redis);
    return status;
}
