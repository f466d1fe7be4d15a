#include "client/common/output.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/files.h"

Status output_write_fd(int fd, const char *path, const char *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, data + done, size - done);
        if (written < 0 && errno != EINTR)
            return error_from_errno("cannot write %s", path);
        done += (size_t)MAX(written, 0);
    }
    return ONCECACHE_OK;
}

Status output_replace(const char *path, const void *data, size_t size, bool executable) {
    AUTO(replacement_abandon) Replacement replacement;

    TRY(replacement_begin(&replacement, path, executable ? 0777 : 0666));
    TRY(output_write_fd(replacement.fd, path, data, size));
    return replacement_commit(&replacement);
}

Status output_write_part(const char *path, const oncecache_entry *entry, const char *name) {
    size_t size;
    const void *data = oncecache_entry_part(entry, name, &size);
    bool executable = parts_find(entry->parts, name)->executable;

    struct stat found;

    if (strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0)
        return output_write_fd(STDOUT_FILENO, "the output", data, size);
    if (stat(path, &found) < 0 || S_ISREG(found.st_mode))
        return output_replace(path, data, size, executable);

    AUTO(close) int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd < 0 ? error_from_errno("cannot write %s", path)
                  : output_write_fd(fd, path, data, size);
}
