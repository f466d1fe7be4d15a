#include "client/common/output_lock.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files.h"
#include "proto/digest.h"

#define LOOKS 10
#define LOOK_PAUSE_MS 10
#define SLOTS_FILE "/tmp/oncecache-exec-%u"

static Status overlap_error(void) {
    return error_set(ONCECACHE_E_SYSTEM, "another command wrote the output at the same time");
}

/* Two paths in one slot only cost a publish. */
static Status slot_find(const char *output, off_t *slot) {
    char path[PATH_MAX], folder[PATH_MAX], real[PATH_MAX];
    uint8_t digest[DIGEST_SIZE];

    TRY(path_absolute(path, output));
    path_parent(folder, path);
    if (realpath(folder, real))
        TRY(path_format(path, "%s/%s", real, path_name(output)));
    TRY(digest_of(path, strlen(path), digest));
    *slot = (off_t)((digest[0] * 256U + digest[1]) * sizeof(uint64_t));
    return ONCECACHE_OK;
}

static Status slot_claim(Overlap *overlap, const char *output) {
    char path[PATH_MAX];
    struct stat file;

    TRY(slot_find(output, &overlap->slot));
    TRY(random_fill(&overlap->signature, sizeof overlap->signature));
    TRY(path_format(path, SLOTS_FILE, geteuid()));
    overlap->fd =
        descriptor_past_stdio(open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
    if (overlap->fd < 0 || fstat(overlap->fd, &file) < 0)
        return error_from_errno("cannot open %s", path);
    if (file.st_uid != geteuid())
        return error_set(ONCECACHE_E_SYSTEM, "%s belongs to another user", path);

    struct flock ours = {.l_type = F_RDLCK, .l_start = overlap->slot, .l_len = 1};
    if (fcntl(overlap->fd, F_OFD_SETLK, &ours) < 0 ||
        !file_write_at(overlap->fd, &overlap->signature, sizeof overlap->signature,
                       (uint64_t)overlap->slot))
        return error_from_errno("cannot use %s", path);
    return ONCECACHE_OK;
}

/* A killed holder's lease can reach us a moment before its lock goes. */
static Status slot_await_alone(const Overlap *overlap) {
    for (int look = 0; look < LOOKS; look++) {
        struct flock others = {.l_type = F_WRLCK, .l_start = overlap->slot, .l_len = 1};
        if (fcntl(overlap->fd, F_OFD_GETLK, &others) == 0 && others.l_type == F_UNLCK)
            return ONCECACHE_OK;
        poll(NULL, 0, LOOK_PAUSE_MS);
    }
    return overlap_error();
}

void overlap_begin(Overlap *overlap, const char *output, bool may_publish) {
    overlap->fd = -1;
    if (failure_keep(&overlap->failure, slot_claim(overlap, output)) >= 0 && may_publish)
        failure_keep(&overlap->failure, slot_await_alone(overlap));
}

Status overlap_check(const Overlap *overlap) {
    uint64_t signature;

    TRY(failure_raise(&overlap->failure));
    if (pread(overlap->fd, &signature, sizeof signature, overlap->slot) != sizeof signature ||
        signature != overlap->signature)
        return overlap_error();
    return ONCECACHE_OK;
}

void overlap_end(Overlap *overlap) {
    close_and_forget(&overlap->fd);
}
