/*
 * The circuit breaker. It opens on the first failure, and the daemon then works locally, so that no
 * other fetch waits for a broken fleet. It closes when a health check in the background succeeds.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"

/* The longest pause between health checks, in multiples of fleet.timeout. */
#define BREAKER_PAUSE_MAX 15
/* After this many times fleet.timeout without a failure, the pause starts short again. */
#define BREAKER_STABLE 30

typedef struct Breaker {
    bool open;
    uint64_t since; /* when it last opened or closed */
    uint64_t pause; /* before the next health check */
} Breaker;

/*
 * The pause doubles with each failed check, and when the fleet fails again soon after one passed.
 */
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
