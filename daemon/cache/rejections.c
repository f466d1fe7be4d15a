#include "daemon/cache/rejections.h"

#include <uthash.h>

#include "daemon/runtime/allocate.h"

struct Rejection {
    Address address;
    uint8_t id[ONCECACHE_ID_SIZE];
    uint64_t expires;
    bool repeated;
    UT_hash_handle hh;
};

static Rejection *rejection_find(const Rejections *rejections, const Address *address) {
    Rejection *rejection;
    HASH_FIND(hh, rejections->recent, address, sizeof *address, rejection);
    return rejection;
}

static void rejections_forget_until(Rejections *rejections, uint64_t now) {
    Rejection *rejection, *next;

    HASH_ITER (hh, rejections->recent, rejection, next) {
        if (rejection->expires > now)
            return;
        HASH_DELETE(hh, rejections->recent, rejection);
        free(rejection);
    }
}

void rejections_record(Rejections *rejections, const Address *address,
                       const uint8_t id[ONCECACHE_ID_SIZE], uint64_t now) {
    rejections_forget_until(rejections, now);

    Rejection *earlier = rejection_find(rejections, address);
    if (earlier && memcmp(earlier->id, id, ONCECACHE_ID_SIZE) == 0)
        return;

    Rejection *rejection = NEW(Rejection);
    *rejection = (Rejection){.address = *address, .expires = now + REJECTION_WINDOW_MS};
    memcpy(rejection->id, id, ONCECACHE_ID_SIZE);
    HASH_REPLACE(hh, rejections->recent, address, sizeof *address, rejection, earlier);
    rejection->repeated = earlier != NULL;
    free(earlier);
}

bool rejections_block(const Rejections *rejections, const Address *address, uint64_t now) {
    const Rejection *rejection = rejection_find(rejections, address);
    return rejection && rejection->repeated && rejection->expires > now;
}

void rejections_clear(Rejections *rejections) {
    rejections_forget_until(rejections, UINT64_MAX);
}
