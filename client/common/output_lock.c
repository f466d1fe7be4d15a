#include "client/common/output_lock.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/random.h"
#include "proto/digest.h"

#define CHECKS_MAX 10
#define CHECK_PAUSE_MS 10
#define SLOTS_FILE "/tmp/oncecache-exec-%u"

static Status output_lock_error(void) {
    return error_set(ONCECACHE_E_SYSTEM, "another command wrote the output at the same time");
}

/* If two paths share a slot, the worst result is that a file is not published. */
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

static Status slot_claim(OutputLock *output_lock, const char *output) {
    char path[PATH_MAX];
    struct stat file;

    TRY(slot_find(output, &output_lock->slot));
    TRY(random_fill(&output_lock->signature, sizeof output_lock->signature));
    TRY(path_format(path, SLOTS_FILE, geteuid()));
    output_lock->fd =
        descriptor_past_stdio(open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
    if (output_lock->fd < 0 || fstat(output_lock->fd, &file) < 0)
        return error_from_errno("cannot open %s", path);
    if (file.st_uid != geteuid())
        return error_set(ONCECACHE_E_SYSTEM, "%s belongs to another user", path);

    struct flock ours = {.l_type = F_RDLCK, .l_start = output_lock->slot, .l_len = 1};
    if (fcntl(output_lock->fd, F_OFD_SETLK, &ours) < 0 ||
        !file_write_at(output_lock->fd, &output_lock->signature, sizeof output_lock->signature,
                       (uint64_t)output_lock->slot))
        return error_from_errno("cannot use %s", path);
    return ONCECACHE_OK;
}

/* Checks several times, as we can get a killed holder's lease just before its lock is freed. */
static Status slot_await_alone(const OutputLock *output_lock) {
    for (int check = 0; check < CHECKS_MAX; check++) {
        struct flock others = {.l_type = F_WRLCK, .l_start = output_lock->slot, .l_len = 1};
        if (fcntl(output_lock->fd, F_OFD_GETLK, &others) == 0 && others.l_type == F_UNLCK)
            return ONCECACHE_OK;
        poll(NULL, 0, CHECK_PAUSE_MS);
    }
    return output_lock_error();
}

void output_lock_acquire(OutputLock *output_lock, const char *output, bool may_publish) {
    output_lock->fd = -1;
    if (failure_keep(&output_lock->failure, slot_claim(output_lock, output)) >= 0 && may_publish)
        failure_keep(&output_lock->failure, slot_await_alone(output_lock));
}

Status output_lock_check(const OutputLock *output_lock) {
    uint64_t signature;

    TRY(failure_raise(&output_lock->failure));
    if (pread(output_lock->fd, &signature, sizeof signature, output_lock->slot) !=
            sizeof signature ||
        signature != output_lock->signature)
        return output_lock_error();
    return ONCECACHE_OK;
}

void output_lock_release(OutputLock *output_lock) {
    close_and_forget(&output_lock->fd);
}
