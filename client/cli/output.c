#include "client/cli/output.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/digest.h"
#include "proto/files.h"
#include "proto/text.h"

Status stream_write(int fd, const char *path, const char *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, data + done, size - done);
        if (written < 0 && errno != EINTR)
            return error_from_errno("cannot write %s", path);
        done += (size_t)MAX(written, 0);
    }
    return ONCECACHE_OK;
}

Status output_replace(const char *path, const void *data, size_t size, bool executable) {
    char folder[PATH_MAX], temporary[PATH_MAX], hex[17];
    uint8_t random[8];

    path_parent(folder, path);
    TRY(random_fill(random, sizeof random));
    TRY(path_format(temporary, "%s/.oncecache-%s", folder, hex_encode(hex, random, sizeof random)));
    int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, executable ? 0777 : 0666);
    if (fd < 0)
        return error_from_errno("cannot write %s", path);

    Status status = stream_write(fd, path, data, size);
    /* On a network file system, close() is where a full disk shows. */
    if (close(fd) < 0 || (status >= 0 && rename(temporary, path) < 0))
        status = error_from_errno("cannot write %s", path);
    if (status < 0)
        unlink(temporary);
    return status;
}

Status output_write_part(const char *path, const oncecache_entry *entry, const char *name) {
    size_t size;
    const void *data = oncecache_entry_part(entry, name, &size);
    bool executable = parts_find(entry->parts, name)->executable;

    struct stat found;

    if (strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0)
        return stream_write(STDOUT_FILENO, "the output", data, size);
    if (stat(path, &found) < 0 || S_ISREG(found.st_mode))
        return output_replace(path, data, size, executable);

    AUTO(close) int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd < 0 ? error_from_errno("cannot write %s", path) : stream_write(fd, path, data, size);
}
