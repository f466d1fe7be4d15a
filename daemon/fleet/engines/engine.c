/* The checks of names that all engines share. */
#include "daemon/fleet/engines/engine.h"

#include <stdio.h>
#include <string.h>

#include "daemon/fleet/engines/common/url.h"

static bool name_is_valid(const char *name, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (!name[i] || !strchr(ALPHANUMERICS "_-./", name[i]))
            return false;
    return length < ENGINE_NAME_SIZE;
}

Status name_check(const char *name) {
    if (!name_is_valid(name, strlen(name)))
        return error_set(ONCECACHE_E_INVALID,
                         "'%s' is not a valid object name in the fleet's engine", name);
    return ONCECACHE_OK;
}

Status cell_check(const char *name, size_t size) {
    if (size > CELL_SIZE_MAX)
        return error_set(ONCECACHE_E_LIMIT, "the record '%s' is too large for the fleet's engine",
                         name);
    return name_check(name);
}

bool name_from_key(char name[ENGINE_NAME_SIZE], const char *start, const char *key, size_t length) {
    size_t skipped = strlen(start);

    if (length <= skipped || memcmp(key, start, skipped) != 0 ||
        !name_is_valid(key + skipped, length - skipped))
        return false;
    memcpy(name, key + skipped, length - skipped);
    name[length - skipped] = '\0';
    return true;
}

bool names_add(char names[2][ENGINE_NAME_SIZE], const char *prefix, const char *name) {
    if (!names[1][0] && strncmp(name, prefix, strlen(prefix)) == 0 && strcmp(name, names[0]) != 0)
        snprintf(names[names[0][0] ? 1 : 0], ENGINE_NAME_SIZE, "%s", name);
    return names[1][0];
}
