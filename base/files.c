#include "base/files.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/random.h"
#include "base/text.h"

#define STREAM_PIECE_SIZE (256 * KIB)

Status path_format(char path[PATH_MAX], const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    if (length < 0 || length >= PATH_MAX)
        return error_set(ONCECACHE_E_LIMIT, "the path '%.60s...' is too long", path);
    return ONCECACHE_OK;
}

Status path_absolute(char out[PATH_MAX], const char *path) {
    char here[PATH_MAX];

    if (path[0] == '/')
        return path_format(out, "%s", path);
    if (!getcwd(here, sizeof here))
        return error_from_errno("cannot find the working folder");
    return path_format(out, "%s/%s", here, path);
}

void path_parent(char out[PATH_MAX], const char *path) {
    const char *slash = strrchr(path, '/');
    size_t length = !slash || slash == path ? 1 : MIN((size_t)(slash - path), PATH_MAX - 1);

    memmove(out, slash ? path : ".", length);
    out[length] = '\0';
}

void path_existing(char out[PATH_MAX], const char *path) {
    struct stat found;

    snprintf(out, PATH_MAX, "%s", path);
    while (stat(out, &found) < 0 && strcmp(out, "/") != 0 && strcmp(out, ".") != 0)
        path_parent(out, out);
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

Status folder_make(const char *path, mode_t mode) {
    char partial[PATH_MAX];
    struct stat found;

    TRY(path_format(partial, "%s", path));
    for (size_t end = strlen(partial); end > 1 && partial[end - 1] == '/'; end--)
        partial[end - 1] = '\0';
    for (char *slash = partial; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        /* If a parent cannot be made, the last mkdir() fails too, and reports why. */
        (void)mkdir(partial, 0777);
        *slash = '/';
    }
    if (mkdir(partial, mode) == 0)
        return ONCECACHE_OK;
    Status status = error_from_errno("cannot make the folder %s", path);
    return stat(partial, &found) == 0 && S_ISDIR(found.st_mode) ? ONCECACHE_OK : status;
}

bool boot_id_read(char id[BOOT_ID_SIZE]) {
    AUTO(close) int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    bool known = fd >= 0 && read(fd, id, BOOT_ID_SIZE - 1) == BOOT_ID_SIZE - 1;

    id[known ? BOOT_ID_SIZE - 1 : 0] = '\0';
    return known;
}

uint64_t descriptor_limit(void) {
    struct rlimit files = {.rlim_cur = 1024};

    (void)getrlimit(RLIMIT_NOFILE, &files);
    return files.rlim_cur;
}

uint64_t address_space_limit(void) {
    struct rlimit space = {.rlim_cur = RLIM_INFINITY};

    (void)getrlimit(RLIMIT_AS, &space);
    return space.rlim_cur;
}

int descriptor_past_stdio(int fd) {
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;

    AUTO(close) int low = fd;
    return fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

bool file_write_at(int fd, const void *data, size_t size, uint64_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t written =
            pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            return false;
        done += (size_t)MAX(written, 0);
    }
    return true;
}

Status file_stream(int fd, const char *path, FileSink *sink, void *context) {
    AUTO(free) char *piece = malloc(STREAM_PIECE_SIZE);

    if (!piece)
        return error_no_memory();
    for (ssize_t size; (size = read(fd, piece, STREAM_PIECE_SIZE)) != 0;) {
        if (size > 0)
            TRY(sink(context, piece, (size_t)size));
        else if (errno != EINTR)
            return error_from_errno("cannot read %s", path);
    }
    return ONCECACHE_OK;
}

Status replacement_begin(Replacement *replacement, const char *path, mode_t mode) {
    char folder[PATH_MAX], hex[17];
    uint8_t random[8];

    replacement->fd = -1;
    TRY(path_format(replacement->path, "%s", path));
    path_parent(folder, path);
    TRY(random_fill(random, sizeof random));
    TRY(path_format(replacement->temporary, "%s/" REPLACEMENT_PREFIX "%s", folder,
                    hex_encode(hex, random, sizeof random)));
    /* A file without a name leaves nothing behind if we are killed. */
    replacement->named =
        access("/proc/self/fd", X_OK) < 0 ||
        (replacement->fd = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, mode)) < 0;
    if (replacement->named)
        replacement->fd =
            open(replacement->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return replacement->fd < 0 ? error_from_errno("cannot write %s", path) : ONCECACHE_OK;
}

Status replacement_commit(Replacement *replacement) {
    char link[32];

    snprintf(link, sizeof link, "/proc/self/fd/%d", replacement->fd);
    if (!replacement->named &&
        linkat(AT_FDCWD, link, AT_FDCWD, replacement->temporary, AT_SYMLINK_FOLLOW) < 0)
        return error_from_errno("cannot write %s", replacement->path);
    /* On a network file system, close() is where a full disk shows. */
    if (close(take_fd(&replacement->fd)) == 0 &&
        rename(replacement->temporary, replacement->path) == 0)
        return ONCECACHE_OK;

    Status status = error_from_errno("cannot write %s", replacement->path);
    unlink(replacement->temporary);
    return status;
}

void replacement_abandon(Replacement *replacement) {
    if (replacement->fd < 0)
        return;
    close(take_fd(&replacement->fd));
    if (replacement->named)
        unlink(replacement->temporary);
}
