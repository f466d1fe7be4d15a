#include "client/cli/exec/output_lock.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/file_system.h"
#include "base/random.h"
#include "proto/digest.h"

#define CHECKS_MAX 10
#define CHECK_PAUSE_MS 10

static Status slot_find(OutputLock *output_lock) {
    const char *name = path_name(output_lock->output);
    uint8_t digest[DIGEST_SIZE];
    uint64_t hash;

    TRY(digest_of(name, strlen(name), digest));
    memcpy(&hash, digest, sizeof hash);
    output_lock->slot = (off_t)(hash >> 3 << 1);
    snprintf(output_lock->marker_prefix, sizeof output_lock->marker_prefix,
             REPLACEMENT_PREFIX "%016" PRIx64 "-", hash);
    output_lock->watch.name = name;
    output_lock->watch.marker_prefix = output_lock->marker_prefix;
    return ONCECACHE_OK;
}

static Status slot_lock(OutputLock *output_lock, bool watches) {
    struct flock ours = {.l_type = F_RDLCK, .l_start = output_lock->slot, .l_len = watches ? 2 : 1};

    output_lock->fd = descriptor_past_stdio(open(output_lock->folder, O_RDONLY | O_DIRECTORY));
    /* The command inherits the descriptor, so that its children keep the lock if we are killed. */
    if (output_lock->fd < 0 || fcntl(output_lock->fd, F_SETFD, 0) < 0 ||
        fcntl(output_lock->fd, F_OFD_SETLK, &ours) < 0)
        return error_from_errno("cannot lock the folder %s", output_lock->folder);
    return ONCECACHE_OK;
}

static bool byte_is_locked(int fd, off_t offset) {
    struct flock others = {.l_type = F_WRLCK, .l_start = offset, .l_len = 1};

    return fcntl(fd, F_OFD_GETLK, &others) < 0 || others.l_type != F_UNLCK;
}

/* Checks several times, as we can get a killed holder's lease just before its lock is freed. */
static bool slot_await_alone(const OutputLock *output_lock) {
    for (int check = 0; check < CHECKS_MAX; check++) {
        if (!byte_is_locked(output_lock->fd, output_lock->slot))
            return true;
        poll(NULL, 0, CHECK_PAUSE_MS);
    }
    return false;
}

/* The name ends in a random number, so that nobody can create it first. */
static Status marker_post(const OutputLock *output_lock) {
    char name[PATH_MAX];
    uint64_t number;

    TRY(random_fill(&number, sizeof number));
    TRY(path_format(name, "%s%" PRIx64, output_lock->marker_prefix, number));
    if (mknodat(output_lock->fd, name, S_IFREG, 0) == 0)
        unlinkat(output_lock->fd, name, 0);
    return ONCECACHE_OK;
}

/* The watch starts first, so that whoever finds our lock can reach us with a marker. */
static Status slot_claim(OutputLock *output_lock, bool may_publish) {
    Failure watching = {0};

    TRY(slot_find(output_lock));
    if (may_publish)
        failure_keep(&watching, output_watch_start(&output_lock->watch, output_lock->folder));
    TRY(slot_lock(output_lock, may_publish));
    output_lock->saw_earlier = may_publish && !slot_await_alone(output_lock);
    if ((!may_publish || output_lock->saw_earlier) &&
        byte_is_locked(output_lock->fd, output_lock->slot + 1))
        TRY(marker_post(output_lock));
    if (file_system_of(output_lock->folder).locality != LOCALITY_LOCAL)
        return error_set(ONCECACHE_E_SYSTEM, "%s is not on a local file system",
                         output_lock->output);
    return failure_raise(&watching);
}

void output_lock_acquire(OutputLock *output_lock, const char *output, bool may_publish) {
    *output_lock = (OutputLock){.output = output, .fd = -1, .watch = OUTPUT_WATCH_INIT};
    path_parent(output_lock->folder, output);
    failure_keep(&output_lock->failure, slot_claim(output_lock, may_publish));
}

/* The kernel refuses a read lease on such a file. It tells only the file's owner. */
static bool file_is_open_for_writing(const char *path) {
    AUTO(close) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    /* Should a writer come while we have the lease, the default signal would kill us. */
    return fd >= 0 && fcntl(fd, F_SETSIG, SIGURG) == 0 && fcntl(fd, F_SETLEASE, F_RDLCK) < 0 &&
           errno == EAGAIN;
}

/* The watch misses writes through another hard link, or in a folder that replaced ours. */
static bool file_was_watched(const OutputLock *output_lock) {
    struct stat file, locked, folder;

    return lstat(output_lock->output, &file) == 0 && S_ISREG(file.st_mode) && file.st_nlink == 1 &&
           fstat(output_lock->fd, &locked) == 0 && stat(output_lock->folder, &folder) == 0 &&
           locked.st_dev == folder.st_dev && locked.st_ino == folder.st_ino;
}

static Status writes_check(const OutputLock *output_lock, bool still_open) {
    const char *output = output_lock->output;
    WriteState state = output_lock->watch.state;

    TRY(failure_raise(&output_lock->failure));
    if (!file_was_watched(output_lock) || state == WRITE_NONE)
        return error_set(ONCECACHE_E_SYSTEM, "%s can be written through another name", output);
    if (state == WRITE_REPEATED)
        return error_set(ONCECACHE_E_SYSTEM, "%s was written more than once", output);
    if (state == WRITE_OPEN || still_open)
        return error_set(ONCECACHE_E_SYSTEM, "%s is still open for writing", output);
    return ONCECACHE_OK;
}

Status output_lock_check(OutputLock *output_lock, bool sole_writer) {
    /* In this order, a writer either still has the file open, or the watch sees it close. */
    bool still_open = file_is_open_for_writing(output_lock->output);
    output_watch_stop(&output_lock->watch);

    if (output_lock->saw_earlier || output_lock->watch.saw_marker)
        return error_set(ONCECACHE_E_SYSTEM, "another command wrote the output at the same time");
    if (!sole_writer && writes_check(output_lock, still_open) < 0)
        return error_set(ONCECACHE_E_SYSTEM,
                         "%s; if only this command writes there, add --sole-writer",
                         error_message());
    return ONCECACHE_OK;
}

void output_lock_release(OutputLock *output_lock) {
    if (output_lock->fd >= 0)
        fcntl(output_lock->fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
}

void output_lock_close_cleanup(OutputLock *output_lock) {
    close_and_forget(&output_lock->fd);
    output_watch_close(&output_lock->watch);
}
