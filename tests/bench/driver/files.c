/* A folder with a file for each payload, raw or in zstd. The page cache holds them. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/bench/driver/contender.h"

static int folder;

static void folder_open(const char *place) {
    folder = open(place, O_RDONLY | O_DIRECTORY);
    CHECK(folder >= 0);
}

static int file_open(const Item *item, int flags) {
    char name[32];

    snprintf(name, sizeof name, "%" PRIu64, item->number);
    int fd = openat(folder, name, flags, 0600);
    CHECK(fd >= 0);
    return fd;
}

static void file_put(const Item *item, const void *data, size_t size) {
    int fd = file_open(item, O_WRONLY | O_CREAT | O_TRUNC);

    write_all(fd, data, size);
    close(fd);
}

static uint64_t file_get(const Item *item, uint64_t (*use)(const void *data, size_t size)) {
    int fd = file_open(item, O_RDONLY);
    struct stat file;

    CHECK(fstat(fd, &file) == 0);
    void *data = buffer_new((size_t)file.st_size);
    read_all(fd, data, (size_t)file.st_size);
    close(fd);
    uint64_t sum = use(data, (size_t)file.st_size);
    free(data);
    return sum;
}

static void raw_put(const Item *item) {
    file_put(item, item->data, item->size);
}

static uint64_t raw_get(const Item *item) {
    return file_get(item, lines_read);
}

static void zstd_put(const Item *item) {
    size_t size;
    void *packed = packed_new(item, &size);

    file_put(item, packed, size);
    free(packed);
}

static uint64_t zstd_get(const Item *item) {
    return file_get(item, packed_read);
}

const Contender raw_files = {"raw", folder_open, raw_put, raw_get};
const Contender zstd_files = {"zstd", folder_open, zstd_put, zstd_get};
