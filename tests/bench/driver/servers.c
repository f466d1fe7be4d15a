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

/* The reply must be `lead`, and then `count` times: `head`, `item_size` bytes, and CRLF. */
static uint64_t server_get(const char *request, const char *lead, const char *head,
                           size_t item_size, size_t count) {
    size_t lead_size = strlen(lead), head_size = strlen(head), step = head_size + item_size + 2;
    size_t size = lead_size + count * step;
    char *reply = buffer_new(size);
    uint64_t sum = 0;

    write_all(server, request, strlen(request));
    size_t first = read_first(server, reply, size);
    CHECK(first < lead_size + head_size || memcmp(reply + lead_size, head, head_size) == 0);
    read_all(server, reply + first, size - first);
    for (size_t i = 0; i < count; i++)
        sum += lines_read(reply + lead_size + i * step + head_size, item_size);
    free(reply);
    return sum;
}

/* For free(). `each` is a format with one KEY. */
static char *request_new(const char *lead, const char *each, const Item *items, size_t count) {
    char *request = buffer_new((count + 1) * LINE_SIZE_MAX), *end = stpcpy(request, lead);

    for (size_t i = 0; i < count; i++)
        end += snprintf(end, LINE_SIZE_MAX, each, items[i].number);
    return request;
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
    return server_get(request, "", head, item->size, 1);
}

static uint64_t valkey_get_all(const Item *items, size_t count) {
    char lead[LINE_SIZE_MAX], head[LINE_SIZE_MAX];

    snprintf(lead, sizeof lead, "*%zu\r\n$4\r\nMGET\r\n", count + 1);
    char *request = request_new(lead, "$20\r\n" KEY "\r\n", items, count);
    snprintf(lead, sizeof lead, "*%zu\r\n", count);
    snprintf(head, sizeof head, "$%zu\r\n", items->size);
    uint64_t sum = server_get(request, lead, head, items->size, count);
    free(request);
    return sum;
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
    return server_get(request, "", head, item->size, 1);
}

static uint64_t memcached_get_all(const Item *items, size_t count) {
    char head[LINE_SIZE_MAX], *request = request_new("", "mg " KEY " v\r\n", items, count);

    snprintf(head, sizeof head, "VA %zu\r\n", items->size);
    uint64_t sum = server_get(request, "", head, items->size, count);
    free(request);
    return sum;
}

const Contender valkey = {"valkey", server_open, valkey_put, valkey_get, .get_all = valkey_get_all};
const Contender memcached = {"memcached", server_open, memcached_put, memcached_get,
                             .get_all = memcached_get_all};
