#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include <zstd.h>

#include <oncecache/oncecache.h>

#include "tests/bench/driver/contender.h"

#define LINE_SIZE 64

void check_failed(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: not so: %s (errno: %s; oncecache: %s)\n", file, line, condition,
            strerror(errno), oncecache_last_error());
    _exit(1);
}

uint64_t lines_read(const void *data, size_t size) {
    uint64_t sum = size, word;

    for (size_t offset = 0; offset + sizeof word <= size; offset += LINE_SIZE) {
        memcpy(&word, (const uint8_t *)data + offset, sizeof word);
        sum += word;
    }
    return sum;
}

void *buffer_new(size_t size) {
    void *buffer = malloc(size);

    CHECK(buffer);
    return buffer;
}

void write_all(int fd, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, (const uint8_t *)data + done, size - done);
        CHECK(count > 0);
        done += (size_t)count;
    }
}

size_t read_first(int socket, void *data, size_t size) {
    static int flags = -1;
    ssize_t count;

    if (flags < 0)
        flags = getenv("BENCH_SPIN") ? MSG_DONTWAIT : 0;
    do
        count = recv(socket, data, size, flags);
    while (count < 0 && errno == EAGAIN);
    CHECK(count > 0);
    return (size_t)count;
}

void read_all(int fd, void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = read(fd, (uint8_t *)data + done, size - done);
        CHECK(count > 0);
        done += (size_t)count;
    }
}

void *packed_new(const Item *item, size_t *size) {
    void *packed = buffer_new(ZSTD_compressBound(item->size));

    *size = ZSTD_compress(packed, ZSTD_compressBound(item->size), item->data, item->size,
                          ZSTD_CLEVEL_DEFAULT);
    CHECK(!ZSTD_isError(*size));
    return packed;
}

uint64_t packed_read(const void *packed, size_t size) {
    static ZSTD_DCtx *context;
    size_t plain_size = ZSTD_getFrameContentSize(packed, size);
    void *plain = buffer_new(plain_size);

    context = context ? context : ZSTD_createDCtx();
    CHECK(ZSTD_decompressDCtx(context, plain, plain_size, packed, size) == plain_size);
    uint64_t sum = lines_read(plain, plain_size);
    free(plain);
    return sum;
}
