/* A contender stores numbered payloads and fetches them. On any error, the process exits. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Item {
    uint64_t number;
    const uint8_t *data;
    size_t size;
    void *key; /* the contender's own, made before the clock starts */
} Item;

typedef struct Contender {
    const char *name;
    void (*open)(const char *place);
    void (*put)(const Item *item);
    /* Gives lines_read() of what it fetched. */
    uint64_t (*get)(const Item *item);

    /* These may be NULL. */
    void *(*key_new)(uint64_t number);
    void (*key_free)(void *key);
    uint64_t (*get_all)(const Item *items, size_t count);
    void (*put_durably)(const Item *item);
    /* Take a lease for the next put(); wait for another process's put(). */
    void (*lease)(const Item *item);
    void (*await)(const Item *item);
} Contender;

extern const Contender cache, valkey, memcached, raw_files, zstd_files;
extern const Contender bare_socket, bare_memfd, bare_sha256, bare_zstd, bare_copy_and_hash;

/* support.c */

#define CHECK(condition) ((condition) ? (void)0 : check_failed(#condition, __FILE__, __LINE__))
_Noreturn void check_failed(const char *condition, const char *file, int line);

/* Reads a word of every cache line, and gives their sum. */
uint64_t lines_read(const void *data, size_t size);

void *buffer_new(size_t size);
void write_all(int fd, const void *data, size_t size);
/* With BENCH_SPIN set, waits for the first byte without sleeping, as liboncecache tries to. */
size_t read_first(int socket, void *data, size_t size);
void read_all(int fd, void *data, size_t size);

/* At zstd's default level, as JAX does. For free(). */
void *packed_new(const Item *item, size_t *size);
/* lines_read() of a frame's content. */
uint64_t packed_read(const void *packed, size_t size);
