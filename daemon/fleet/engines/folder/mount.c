/*
 * File operations for a folder that other hosts change, and that other users may have filled with
 * anything.
 *
 * Below the folder that the URL names, every operation takes one file name and a descriptor of its
 * parent, and follows no link. Only new files are written. The helper's umask is 0, and whatever it
 * creates gets the permissions of the named folder, without its sticky bit. So any user who may
 * write there may also replace and evict what other users wrote. The kernel passes on the setgid
 * bit and default ACLs.
 *
 * An NFS client caches listings, and the absence of names, until it sees their folder's timestamp
 * change. By default it looks only every 30 to 60 s, and two changes within one tick of the
 * server's clock leave the same timestamp. So a listing always drops the cached one first; a name
 * counts as absent only after its folder's attributes were fetched again; and whoever creates a
 * name touches its folder again in a later tick.
 */
#include "daemon/fleet/engines/folder/mount.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "base/clock.h"
#include "base/file_system.h"

#define SAMPLE_INTERVAL_MS 60000
/* The tick of timestamps with a fraction of a second, and of those without. */
#define FINE_TICK_MS 20
#define COARSE_TICK_MS 2000

DEFINE_CLEANUP(DIR *, closedir)

/* ---- Errors ---- */

static Status advice_for(int number, const char **advice) {
    switch (number) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        *advice = "; make room or raise the quota there, or lower fleet.max_size on every host";
        return ONCECACHE_E_LIMIT;
    case EROFS:
        *advice = "; if systemd runs the daemon, add the folder to ReadWritePaths= (see "
                  "fleet-folder.conf), and otherwise mount it writable or set fleet.read_only";
        return ONCECACHE_E_DENIED;
    case EACCES:
    case EPERM:
        *advice = "; give the daemon's user access to the folder and all in it (chmod -R g+rwX), "
                  "and if systemd runs the daemon, see SupplementaryGroups= and ProtectHome= in "
                  "fleet-folder.conf";
        return ONCECACHE_E_DENIED;
    case ENOTDIR:
    case EISDIR:
    case ELOOP:
    case ENOTEMPTY:
        *advice = "; another program's file has that name, so remove that file";
        return ONCECACHE_E_PROTOCOL;
    case EOPNOTSUPP:
    case ENOSYS:
    case EXDEV:
        *advice = "; use a file system that has symbolic links and can rename folders";
        return ONCECACHE_E_PROTOCOL;
    default:
        *advice = "";
        return ONCECACHE_E_UNAVAILABLE;
    }
}

Status mount_error(Mount *mount, const char *action, const char *file) {
    const char *advice;
    Status status = advice_for(errno, &advice);

    mount->stale = errno == ESTALE || errno == ENOENT;
    return error_set(status, "cannot %s %s%sthe folder %s: %s%s", action, file, *file ? " in " : "",
                     mount->settings.path, strerror(errno), advice);
}

/* ---- Folders ---- */

uint64_t folder_refresh(int folder) {
    struct statx found;
    struct stat cached;

    if (statx(folder, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &found) == 0)
        return (uint64_t)found.stx_ctime.tv_sec * NS_PER_SECOND + found.stx_ctime.tv_nsec;
    /* Old container runtimes forbid statx(). Opening a folder by a path also fetches them. */
    if (errno != EPERM && errno != ENOSYS)
        return 0;

    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", folder);
    AUTO(close) int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 && fstat(fd, &cached) == 0 ? timespec_ns(cached.st_ctim) : 0;
}

/* O_PATH costs no request. But only a real open makes NFS notice that a folder was removed. */
static int folder_flags(const Mount *mount) {
    return (mount->revalidate ? O_RDONLY : O_PATH) | O_DIRECTORY | O_CLOEXEC;
}

/* As openat(), but ENOENT is the server's answer and not the cache's. */
static int child_open(const Mount *mount, int parent, const char *file, int flags) {
    int fd = mount->revalidate ? -1 : openat(parent, file, flags | O_NOFOLLOW);

    if (fd >= 0 || (!mount->revalidate && errno != ENOENT))
        return fd;
    folder_refresh(parent);
    return openat(parent, file, flags | O_NOFOLLOW);
}

Status mount_open_folder(Mount *mount, int parent, const char *file, bool create, int *fd) {
    *fd = child_open(mount, parent, file, folder_flags(mount));
    if (*fd < 0 && errno == ENOENT) {
        if (!create)
            return ONCECACHE_MISS;
        if (mkdirat(parent, file, mount->mode) < 0 && errno != EEXIST)
            return mount_error(mount, "create", file);
        mount_note_change(mount, parent);
        *fd = child_open(mount, parent, file, folder_flags(mount));
    }
    return *fd < 0 ? mount_error(mount, "open", file) : ONCECACHE_OK;
}

/*
 * In a group's folder without the setgid bit, each user's files would get that user's own group.
 * The system service may not do this, and then the administrator has to set the bit.
 */
static void top_keep_group(const Mount *mount, const struct stat *root) {
    if ((root->st_mode & (S_IWGRP | S_ISGID)) == S_IWGRP &&
        fchownat(mount->top, ".", (uid_t)-1, root->st_gid, 0) == 0)
        (void)fchmodat(mount->top, ".", mount->mode | S_ISGID, 0);
}

static void mount_inspect(Mount *mount) {
    if (mount->inspected_at && steady_ms() - mount->inspected_at < SAMPLE_INTERVAL_MS)
        return;

    FileSystem system = file_system_of(mount->settings.path);
    mount->is_nfs = strcmp(system.name, "NFS") == 0;
    /* On Lustre, for one, each client stamps its own writes. */
    mount->has_one_clock = mount->is_nfs || system.locality == LOCALITY_LOCAL;
    mount->inspected_at = steady_ms();
}

/* The folder is opened anew for each call, as it may have been mounted or replaced since. */
Status mount_open_top(Mount *mount, bool create) {
    const char *path = mount->settings.path;
    AUTO(close) int root = open(path, folder_flags(mount));
    struct stat found;

    close_and_forget(&mount->top);
    if (root < 0 && (errno == ENOENT || errno == ENOTDIR))
        return error_set(ONCECACHE_E_UNAVAILABLE,
                         "the folder %s is not there; mount its file system, create the folder, or "
                         "correct fleet.url",
                         path);
    if (root < 0 || fstat(root, &found) < 0)
        return mount_error(mount, "open", "");
    mount->mode = (found.st_mode & ACCESSPERMS) | S_IRWXU;
    mount_inspect(mount);

    Status status = mount_open_folder(mount, root, TOP_FOLDER, false, &mount->top);
    if (status != ONCECACHE_MISS || !create)
        return status;
    TRY(mount_open_folder(mount, root, TOP_FOLDER, true, &mount->top));
    top_keep_group(mount, &found);
    return ONCECACHE_OK;
}

Status mount_open_shard(Mount *mount, const char *shard, bool create, int *fd) {
    Status status = mount_open_top(mount, create);
    return status == ONCECACHE_OK ? mount_open_folder(mount, mount->top, shard, create, fd)
                                  : status;
}

Status mount_list(Mount *mount, int folder, FileVisitor *visit, void *context) {
    AUTO(close) int fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO(closedir) DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    Status status = ONCECACHE_OK;

    if (!listing)
        return mount_error(mount, "list", TOP_FOLDER);
    take_fd(&fd);
    if (mount->is_nfs)
        (void)posix_fadvise(dirfd(listing), 0, 0, POSIX_FADV_DONTNEED);
    while (status == ONCECACHE_OK) {
        errno = 0;
        const struct dirent *found = readdir(listing);
        if (!found)
            return errno ? mount_error(mount, "list", TOP_FOLDER) : ONCECACHE_OK;
        status = visit(context, folder, found->d_name);
    }
    return status;
}

void mount_note_change(Mount *mount, int folder) {
    if (mount->is_nfs && mount->changed_count < COUNT_OF(mount->changed))
        mount->changed[mount->changed_count++] = fcntl(folder, F_DUPFD_CLOEXEC, 0);
}

static void folder_touch_in_next_tick(int folder) {
    uint64_t before = folder_refresh(folder);

    for (int pause_ms = 4; before && pause_ms < 2 * COARSE_TICK_MS; pause_ms *= 2) {
        poll(NULL, 0, pause_ms);
        if (utimensat(folder, ".", NULL, 0) < 0 || folder_refresh(folder) != before)
            return;
    }
}

void mount_end_call(Mount *mount) {
    while (mount->changed_count > 0) {
        AUTO(close) int folder = mount->changed[--mount->changed_count];
        folder_touch_in_next_tick(folder);
    }
    /* An idle helper does not keep the file system from being unmounted. */
    close_and_forget(&mount->top);
}

/* ---- Files ---- */

Status mount_open_file(Mount *mount, int parent, const char *file, int *fd, struct stat *found) {
    /* O_NONBLOCK, because opening a FIFO would wait for a writer. */
    *fd = child_open(mount, parent, file, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (*fd < 0 && (errno == ENOENT || errno == ELOOP || errno == ENXIO))
        return ONCECACHE_MISS;
    if (*fd < 0 || fstat(*fd, found) < 0)
        return mount_error(mount, "read", file);
    return S_ISREG(found->st_mode) ? ONCECACHE_OK : ONCECACHE_MISS;
}

Status mount_create_file(Mount *mount, int parent, const char *file, int *fd) {
    *fd = openat(parent, file, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mount->mode & 0644);
    return *fd < 0 ? mount_error(mount, "create", file) : ONCECACHE_OK;
}

Status mount_close_file(Mount *mount, int *fd, const char *file) {
    if (fdatasync(*fd) < 0 || close(take_fd(fd)) < 0)
        return mount_error(mount, "write", file);
    return ONCECACHE_OK;
}

/* ---- The file server's clock ---- */

static Status clock_sample(Mount *mount) {
    AUTO(close) int clock = -1;

    TRY(mount_open_folder(mount, mount->top, CLOCK_FOLDER, true, &clock));
    /* Given no time, NFS has the server use its own. */
    uint64_t stamp = utimensat(clock, ".", NULL, 0) == 0 ? folder_refresh(clock) : 0;
    if (stamp == 0)
        return mount_error(mount, "touch", CLOCK_FOLDER);
    mount->server_ms = stamp / NS_PER_MS;
    mount->sampled_at = steady_ms();
    mount->tick_ms = stamp % NS_PER_SECOND ? FINE_TICK_MS : COARSE_TICK_MS;
    return ONCECACHE_OK;
}

Status mount_now(Mount *mount, uint64_t *now_ms) {
    if (!mount->sampled_at || steady_ms() - mount->sampled_at >= SAMPLE_INTERVAL_MS)
        TRY(clock_sample(mount));
    /* Our clock may run a thousandth faster than the server's. */
    *now_ms = mount->server_ms + (steady_ms() - mount->sampled_at) * 999 / 1000;
    return ONCECACHE_OK;
}

uint64_t mount_age(Mount *mount, uint64_t stamp_ms) {
    uint64_t now;

    if (mount->settings.read_only || !mount->has_one_clock || stamp_ms == 0 ||
        mount_now(mount, &now) < 0)
        return 0;
    return now - MIN(now, stamp_ms + mount->tick_ms);
}
