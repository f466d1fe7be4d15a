#include "daemon/fleet/engines/common/secret_file.h"

#include <fcntl.h>
#include <string.h>

char *secret_text_new(void) {
    return calloc(1, SECRET_TEXT_SIZE);
}

void secret_text_free(char *text) {
    explicit_bzero(text, SECRET_TEXT_SIZE);
    free(text);
}

Status secret_file_read(const char *path, char **text) {
    /* Non-blocking, or a FIFO at this path would hang the thread. */
    AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0) {
        error_format(errno, "cannot read %s", path);
        return ONCECACHE_E_DENIED;
    }

    AUTO(secret_text_free) char *content = secret_text_new();
    if (!content)
        return error_no_memory();
    errno = 0;
    for (size_t used = 0; used < SECRET_TEXT_SIZE;) {
        ssize_t size = read(fd, content + used, SECRET_TEXT_SIZE - used);
        if (size == 0) {
            *text = take(content);
            return ONCECACHE_OK;
        }
        if (size < 0 && errno != EINTR) {
            error_format(errno, "cannot read %s", path);
            return ONCECACHE_E_DENIED;
        }
        used += (size_t)MAX(size, 0);
    }
    return error_set(ONCECACHE_E_DENIED, "%s is too large to hold credentials", path);
}
