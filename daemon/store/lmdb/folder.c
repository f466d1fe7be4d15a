#include "daemon/store/lmdb/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/cleanup.h"
#include "base/file_system.h"
#include "daemon/runtime/log.h"
#include "daemon/store/lmdb/owner.h"

/* The format is a file's name: it can be read without LMDB, and no flipped byte changes it. */
#define FORMAT_PREFIX "format-"

DEFINE_CLEANUP(DIR *, closedir)

static Status format_check(const char *path) {
    AUTO(closedir) DIR *listing = opendir(path);

    if (!listing)
        return error_from_errno("cannot list its folder");
    for (const struct dirent *item; (item = readdir(listing));) {
        if (strncmp(item->d_name, FORMAT_PREFIX, strlen(FORMAT_PREFIX)) != 0)
            continue;
        unsigned long format = strtoul(item->d_name + strlen(FORMAT_PREFIX), NULL, 10);
        if (format > STORE_FORMAT)
            return error_set(ONCECACHE_E_STORE,
                             "it has format %lu, and this version knows formats up to %d", format,
                             STORE_FORMAT);
    }
    return ONCECACHE_OK;
}

Status folder_check_file_system(const Settings *settings) {
    const char *path = settings->store_path;
    FileSystem system = file_system_of(path);

    if (system.locality == LOCALITY_LOCAL)
        return ONCECACHE_OK;
    if (settings->store_assume_local)
        return owner_forget(path);
    if (system.locality == LOCALITY_UNKNOWN && settings->store_path_is_given) {
        log_warning("the store %s is on %s, which is not known to be local; if it is, set "
                    "store.assume_local",
                    path, system.name);
        return ONCECACHE_OK;
    }
    return error_set(ONCECACHE_E_STORE,
                     "the store %s: it is on %s, %s; set store.path to a local folder, or set "
                     "store.assume_local if no other host can open this one",
                     path, system.name,
                     system.locality == LOCALITY_NETWORK
                         ? "a network file system, where LMDB is unsafe"
                         : "which is not known to be local");
}

Status folder_open(Folder *folder, const char *path) {
    *folder = (Folder){.fd = -1};
    TRY(path_format(folder->path, "%s", path));
    TRY(folder_make(path, 0700));
    folder->fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder->fd < 0)
        return error_from_errno("cannot open its folder");
    if (flock(folder->fd, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK ? error_set(ONCECACHE_E_STORE, "another oncecached is using it")
                                    : error_from_errno("cannot lock its folder");
    TRY(format_check(path));
    if (file_system_of(path).locality != LOCALITY_LOCAL)
        TRY(owner_claim(folder->fd, &folder->claim));
    /* Left over from a compaction that was interrupted. */
    (void)unlinkat(folder->fd, COMPACT_FILE, 0);
    return ONCECACHE_OK;
}

void folder_close(Folder *folder) {
    owner_release(take(folder->claim));
    close_cleanup(&folder->fd);
}

Status folder_mark_format(const Folder *folder) {
    char name[32];

    snprintf(name, sizeof name, FORMAT_PREFIX "%d", STORE_FORMAT);
    AUTO(close) int fd = openat(folder->fd, name, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 ? error_from_errno("cannot write to its folder") : ONCECACHE_OK;
}

Status folder_set_data_aside(const Folder *folder) {
    if (renameat(folder->fd, DATA_FILE, folder->fd, SET_ASIDE_FILE) < 0)
        return errno == ENOENT ? ONCECACHE_OK
                               : error_from_errno("cannot set the damaged store aside");
    log_error("the store is damaged: it is set aside as %s/" SET_ASIDE_FILE
              ", which may be deleted, and the cache starts empty",
              folder->path);
    return ONCECACHE_OK;
}

Status folder_measure(const Folder *folder, DiskUse *use) {
    struct stat file = {0};
    struct statvfs disk;

    if (fstatvfs(folder->fd, &disk) < 0 ||
        (fstatat(folder->fd, DATA_FILE, &file, 0) < 0 && errno != ENOENT))
        return error_from_errno("cannot measure the store's disk");
    *use = (DiskUse){(uint64_t)file.st_size, disk.f_bavail * disk.f_frsize,
                     disk.f_blocks * disk.f_frsize};
    /* Some file systems, such as ramfs, report no size. */
    if (use->total == 0)
        use->free = use->total = UINT64_MAX / 4;
    return ONCECACHE_OK;
}
