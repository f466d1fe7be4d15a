/* Random bytes from the kernel, for ids and the names of temporary files. */
#pragma once

#include <sys/random.h>

#include "base/error.h"

/* `size` is at most 256. */
static inline Status random_fill(void *bytes, size_t size) {
    if (getentropy(bytes, size) < 0)
        return error_from_errno("cannot get random bytes");
    return ONCECACHE_OK;
}
