/*
 * Times one contender for peers.py. Usage: bench_driver CONTENDER PLACE CODE_FILE
 *
 * Each line "VERB FIRST STEP COUNT SIZE" names some payloads, which are slices of the code. The
 * answer is one line: when each operation began and ended, in ns of CLOCK_MONOTONIC. What a
 * contender fetched is checked against the code, after the clock has stopped.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

#include "tests/bench/driver/contender.h"

/* A prime number of cache lines, which spreads small payloads over all of the code. */
#define STRIDE (UINT64_C(64) * 1000003)

typedef struct Order {
    Item *items;
    size_t count;
    uint64_t *times; /* two for each operation */
    size_t time_count;
} Order;

static const Contender *contender;
static const uint8_t *code;
static size_t code_size;

static void order_stamp(Order *order) {
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    order->times[order->time_count++] = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void order_each(Order *order, void (*step)(const Item *item)) {
    CHECK(step);
    for (size_t i = 0; i < order->count; i++) {
        order_stamp(order);
        step(&order->items[i]);
        order_stamp(order);
    }
}

static uint64_t order_get(Order *order) {
    uint64_t sum = 0;

    for (size_t i = 0; i < order->count; i++) {
        order_stamp(order);
        sum += contender->get(&order->items[i]);
        order_stamp(order);
    }
    return sum;
}

/* One operation, in one call if the contender has that. */
static uint64_t order_get_all(Order *order) {
    order_stamp(order);
    uint64_t sum = contender->get_all ? contender->get_all(order->items, order->count) : 0;
    for (size_t i = 0; !contender->get_all && i < order->count; i++)
        sum += contender->get(&order->items[i]);
    order_stamp(order);
    return sum;
}

/* The expected sum is cached, so that checking takes no CPU from drivers that still fetch. */
static void order_check(const Order *order, uint64_t sum) {
    static Item known;
    static uint64_t known_sum;

    for (size_t i = 0; i < order->count; i++) {
        const Item *item = &order->items[i];
        if (item->data != known.data || item->size != known.size) {
            known = *item;
            known_sum = lines_read(item->data, item->size);
        }
        sum -= known_sum;
    }
    CHECK(sum == 0);
}

static void order_run(Order *order, const char *verb) {
    if (strcmp(verb, "get") == 0)
        order_check(order, order_get(order));
    else if (strcmp(verb, "get-all") == 0)
        order_check(order, order_get_all(order));
    else
        order_each(order, strcmp(verb, "put") == 0           ? contender->put
                          : strcmp(verb, "put-durably") == 0 ? contender->put_durably
                          : strcmp(verb, "lease") == 0       ? contender->lease
                          : strcmp(verb, "await") == 0       ? contender->await
                                                             : NULL);
}

static void line_obey(char *line) {
    const char *verb = strsep(&line, " ");
    uint64_t first = strtoull(line, &line, 10), step = strtoull(line, &line, 10);
    size_t count = strtoull(line, &line, 10), size = strtoull(line, &line, 10);

    CHECK(count > 0 && size < code_size);
    Order order = {buffer_new(count * sizeof(Item)), count,
                   buffer_new(2 * count * sizeof(uint64_t))};
    for (size_t i = 0; i < count; i++) {
        uint64_t number = first + i * step;
        order.items[i] = (Item){number, code + number * STRIDE % (code_size - size) / 64 * 64, size,
                                contender->key_new ? contender->key_new(number) : NULL};
    }
    order_run(&order, verb);
    for (size_t i = 0; i < order.time_count; i++)
        printf("%" PRIu64 " ", order.times[i]);
    CHECK(puts("") >= 0 && fflush(stdout) == 0);
    for (size_t i = 0; contender->key_free && i < count; i++)
        contender->key_free(order.items[i].key);
    free(order.items);
    free(order.times);
}

static void code_map(const char *path) {
    int fd = open(path, O_RDONLY);
    struct stat file;

    CHECK(fd >= 0 && fstat(fd, &file) == 0);
    code_size = (size_t)file.st_size;
    code = mmap(NULL, code_size, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);
    CHECK(code != MAP_FAILED);
}

int main(int argc, char **argv) {
    static const Contender *const contenders[] = {
        &cache,       &valkey,     &memcached,   &raw_files, &zstd_files,
        &bare_socket, &bare_memfd, &bare_sha256, &bare_zstd, &bare_copy_and_hash,
    };
    char line[256];

    CHECK(argc == 4);
    for (size_t i = 0; i < sizeof contenders / sizeof(Contender *); i++)
        if (strcmp(contenders[i]->name, argv[1]) == 0)
            contender = contenders[i];
    CHECK(contender);
    code_map(argv[3]);
    contender->open(argv[2]);
    while (fgets(line, sizeof line, stdin))
        line_obey(line);
    return 0;
}
