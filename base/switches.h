/*
 * Environment variables that turn something on or off. All of them read the same words, here and in
 * client/python/oncecache_hooks/switches.py. switch_is_on() calls nothing, so that the preload
 * library can use it.
 */
#pragma once

#include <stdbool.h>
#include <stdlib.h>

#include "base/macros.h"

/* Turns all of oncecache off, for a process and all that it starts. */
#define DISABLE_VARIABLE "ONCECACHE_DISABLE"
/* Turns the adapters on outside `run`. */
#define INSTALLED_VARIABLE "ONCECACHE_INSTALLED"

/* False for NULL, and for "", "0", "false", "no" and "off" in either case. */
static inline bool switch_is_on(const char *value) {
    static const char off[][sizeof "false"] = {"", "0", "false", "no", "off"};

    for (size_t i = 0; value && i < COUNT_OF(off); i++) {
        const char *word = off[i], *at = value;
        while (*word && (*at == *word || (*word >= 'a' && *at == *word - 'a' + 'A')))
            word++, at++;
        if (!*word && !*at)
            return false;
    }
    return value != NULL;
}

/* For a variable that is on unless it is set to one of those words. Empty is as if unset. */
static inline bool switch_is_turned_off(const char *value) {
    return value && *value && !switch_is_on(value);
}

static inline bool cache_is_disabled(void) {
    return switch_is_on(secure_getenv(DISABLE_VARIABLE));
}
