/* What the machine does with no cache around it. */
#include <fcntl.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/bench/driver/contender.h"

/* A payload's slot is its number modulo this. */
#define SLOTS 4096

static void open_nothing(const char *place) {
    (void)place;
}

static void put_nothing(const Item *item) {
    (void)item;
}

static int memfd_of(const Item *item) {
    int fd = memfd_create("bench", MFD_ALLOW_SEALING);

    write_all(fd, item->data, item->size);
    CHECK(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0);
    return fd;
}

/* ---- A forked child that answers each Item. It has the payloads at the same addresses. ---- */

static int child;

static void child_start(void (*answer)(int socket, const Item *item)) {
    int ends[2];
    Item item;

    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    pid_t pid = fork();
    CHECK(pid >= 0);
    close(ends[pid == 0]);
    child = ends[pid != 0];
    if (pid != 0)
        return;
    while (read(child, &item, sizeof item) == sizeof item)
        answer(child, &item);
    _exit(0);
}

static void bytes_answer(int socket, const Item *item) {
    write_all(socket, item->data, item->size);
}

static void socket_open(const char *place) {
    (void)place;
    child_start(bytes_answer);
}

static uint64_t socket_get(const Item *item) {
    void *data = buffer_new(item->size);

    write_all(child, item, sizeof *item);
    size_t first = read_first(child, data, item->size);
    read_all(child, (char *)data + first, item->size - first);
    uint64_t sum = lines_read(data, item->size);
    free(data);
    return sum;
}

typedef struct Parcel {
    struct msghdr message;
    struct iovec piece;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
} Parcel;

/* Returns where the descriptor goes in the control message. */
static void *parcel_init(Parcel *parcel) {
    *parcel = (Parcel){
        .message = {.msg_iov = &parcel->piece,
                    .msg_iovlen = 1,
                    .msg_control = parcel->control,
                    .msg_controllen = sizeof parcel->control},
        .piece = {&parcel->byte, 1},
    };
    struct cmsghdr *header = (struct cmsghdr *)parcel->control;
    *header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    return CMSG_DATA(header);
}

static void descriptor_answer(int socket, const Item *item) {
    static int kept[SLOTS];
    int *fd = &kept[item->number % SLOTS];
    Parcel parcel;

    *fd = *fd ? *fd : memfd_of(item);
    memcpy(parcel_init(&parcel), fd, sizeof *fd);
    CHECK(sendmsg(socket, &parcel.message, 0) == 1);
}

static void memfd_open(const char *place) {
    (void)place;
    child_start(descriptor_answer);
}

static uint64_t memfd_get(const Item *item) {
    Parcel parcel;
    const void *received = parcel_init(&parcel);
    int fd;

    write_all(child, item, sizeof *item);
    CHECK(recvmsg(child, &parcel.message, 0) == 1);
    memcpy(&fd, received, sizeof fd);
    void *data = mmap(NULL, item->size, PROT_READ, MAP_PRIVATE, fd, 0);
    CHECK(data != MAP_FAILED);
    close(fd);
    uint64_t sum = lines_read(data, item->size);
    munmap(data, item->size);
    return sum;
}

static void memfd_put(const Item *item) {
    memfd_get(item);
}

/* ---- Work alone ---- */

static void sha256_put(const Item *item) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    CHECK(SHA256(item->data, item->size, digest));
}

/* The last copy's memfd. copy_drop() closes it before the next operation's clock starts. */
static int copy;

static void *copy_drop(uint64_t number) {
    (void)number;
    if (copy)
        close(copy);
    copy = 0;
    return NULL;
}

static void copy_and_hash_put(const Item *item) {
    copy = memfd_of(item);
    sha256_put(item);
}

static struct {
    void *data;
    size_t size;
} frames[SLOTS];

static void zstd_put(const Item *item) {
    size_t slot = item->number % SLOTS;

    free(frames[slot].data);
    frames[slot].data = packed_new(item, &frames[slot].size);
}

static uint64_t zstd_get(const Item *item) {
    return packed_read(frames[item->number % SLOTS].data, frames[item->number % SLOTS].size);
}

const Contender bare_socket = {"bare-socket", socket_open, put_nothing, socket_get};
const Contender bare_memfd = {"bare-memfd", memfd_open, memfd_put, memfd_get};
const Contender bare_sha256 = {"bare-sha256", open_nothing, sha256_put};
const Contender bare_copy_and_hash = {"bare-copy-and-hash", open_nothing, copy_and_hash_put,
                                      .key_new = copy_drop};
const Contender bare_zstd = {"bare-zstd", open_nothing, zstd_put, zstd_get};
