/*
 * The circuit breaker: after one failure the daemon leaves the fleet alone, so that no other fetch
 * pays for it, until a probe that nobody waits for succeeds.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"

/* Each is a multiple of fleet.timeout. */
#define BREAKER_PAUSE_MAX 15
#define BREAKER_STABLE 30

typedef struct Breaker {
    bool open;
    uint64_t since; /* it last opened or closed */
    uint64_t pause; /* before the next probe */
} Breaker;

/* The pause grows while probes fail, and also where the fleet keeps failing soon after one. */
static inline void breaker_fail(Breaker *breaker, uint64_t now, uint64_t timeout) {
    if (!breaker->open && now - breaker->since >= BREAKER_STABLE * timeout)
        breaker->pause = 0;
    breaker->pause = MIN(MAX(2 * breaker->pause, timeout / 2), BREAKER_PAUSE_MAX * timeout);
    breaker->since = breaker->open ? breaker->since : now;
    breaker->open = true;
}

static inline void breaker_succeed(Breaker *breaker, uint64_t now) {
    breaker->since = breaker->open ? now : breaker->since;
    breaker->open = false;
}
