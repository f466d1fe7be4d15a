/*
 * Valkey and memcached on Unix sockets. Their usual client libraries copy a value once more than
 * is needed, so this gives them their best case: one write, and reads straight into the result.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/bench/driver/contender.h"

#define LINE_SIZE_MAX 96
/* Twenty digits, so that Valkey's requests have one shape. */
#define KEY "%020" PRIu64

static int server;

static void server_open(const char *place) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof address.sun_path, "%s", place);
    server = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(connect(server, (struct sockaddr *)&address, sizeof address) == 0);
}

static void server_put(const char *head, const Item *item, const char *answer) {
    char got[LINE_SIZE_MAX];

    write_all(server, head, strlen(head));
    write_all(server, item->data, item->size);
    write_all(server, "\r\n", 2);
    read_all(server, got, strlen(answer));
    CHECK(memcmp(got, answer, strlen(answer)) == 0);
}

static uint64_t server_get(const char *request, const char *head, const Item *item) {
    size_t head_size = strlen(head), size = head_size + item->size + 2;
    char *reply = buffer_new(size);

    write_all(server, request, strlen(request));
    ssize_t first = read(server, reply, size);
    CHECK(first >= (ssize_t)head_size && memcmp(reply, head, head_size) == 0);
    read_all(server, reply + first, size - (size_t)first);
    uint64_t sum = lines_read(reply + head_size, item->size);
    free(reply);
    return sum;
}

static void valkey_put(const Item *item) {
    char head[LINE_SIZE_MAX];

    snprintf(head, sizeof head, "*3\r\n$3\r\nSET\r\n$20\r\n" KEY "\r\n$%zu\r\n", item->number,
             item->size);
    server_put(head, item, "+OK\r\n");
}

static uint64_t valkey_get(const Item *item) {
    char request[LINE_SIZE_MAX], head[LINE_SIZE_MAX];

    snprintf(request, sizeof request, "*2\r\n$3\r\nGET\r\n$20\r\n" KEY "\r\n", item->number);
    snprintf(head, sizeof head, "$%zu\r\n", item->size);
    return server_get(request, head, item);
}

static void memcached_put(const Item *item) {
    char head[LINE_SIZE_MAX];

    snprintf(head, sizeof head, "ms " KEY " %zu\r\n", item->number, item->size);
    server_put(head, item, "HD\r\n");
}

static uint64_t memcached_get(const Item *item) {
    char request[LINE_SIZE_MAX], head[LINE_SIZE_MAX];

    snprintf(request, sizeof request, "mg " KEY " v\r\n", item->number);
    snprintf(head, sizeof head, "VA %zu\r\n", item->size);
    return server_get(request, head, item);
}

const Contender valkey = {"valkey", server_open, valkey_put, valkey_get};
const Contender memcached = {"memcached", server_open, memcached_put, memcached_get};
