/* Identifies an NVRTC of this process, and prepares it for traced compiles. */
#pragma once

#include "base/error.h"
#include "client/preload/nvrtc_api.h"

typedef struct Library {
    struct Library *next;
    const ElfW(Dyn) * dynamic;
    char description[64];
    /* Of the library, and of its builtins. */
    uint8_t digests[2][ONCECACHE_KEY_SIZE];
    bool uses_driver_cache;
    Failure failure; /* why it is left alone */
} Library;

/* The work is done once for each NVRTC, and its result is kept for good. */
Status library_get(oncecache_client *client, const Nvrtc *nvrtc, const Library **library);
