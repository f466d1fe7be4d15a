#include "daemon/config/principals.h"

#include <grp.h>
#include <pwd.h>
#include <string.h>

#include "base/cleanup.h"
#include "daemon/runtime/log.h"

/* Large, because a group's entry holds the names of all its members. */
#define LOOKUP_BUFFER_SIZE (4 * MIB)

static bool skips_unknown;

void principals_set_lenient(bool lenient) {
    skips_unknown = lenient;
}

static Status principal_resolve(Principal *principal, const char *name) {
    AUTO(free) char *buffer = NULL;
    struct passwd user, *found_user = NULL;
    struct group group, *found_group = NULL;

    if (*name && name[strspn(name, "0123456789")] == '\0' &&
        strtoull(name, NULL, 10) < UINT32_MAX) {
        principal->id = (id_t)strtoull(name, NULL, 10);
        return ONCECACHE_OK;
    }
    buffer = malloc(LOOKUP_BUFFER_SIZE);
    if (!buffer)
        return error_no_memory();
    if (principal->is_group)
        getgrnam_r(name, &group, buffer, LOOKUP_BUFFER_SIZE, &found_group);
    else
        getpwnam_r(name, &user, buffer, LOOKUP_BUFFER_SIZE, &found_user);
    if (!found_user && !found_group)
        return error_set(ONCECACHE_E_INVALID, "there is no %s '%s'%s",
                         principal->is_group ? "group" : "user", name,
                         principal->is_group ? "" : "; a group is written with '@'");
    principal->id = found_group ? found_group->gr_gid : found_user->pw_uid;
    return ONCECACHE_OK;
}

Status principals_parse(Principals *principals, const char *text, bool groups_only) {
    AUTO(free) char *words = strdup(text);
    char *rest = words;

    if (!words)
        return error_no_memory();
    *principals = (Principals){0};
    for (const char *word; (word = strtok_r(rest, ", \t", &rest));) {
        if (strcmp(word, "*") == 0 && !groups_only) {
            principals->everyone = true;
            continue;
        }
        if (principals->count == PRINCIPALS_MAX)
            return error_set(ONCECACHE_E_INVALID, "more than %d names; use a group",
                             PRINCIPALS_MAX);
        Principal *principal = &principals->items[principals->count];
        principal->is_group = groups_only || word[0] == '@';
        if (principal_resolve(principal, word + (word[0] == '@')) >= 0)
            principals->count++;
        else if (skips_unknown)
            log_warning("skipping a name in the settings: %s", error_message());
        else
            return ONCECACHE_E_INVALID;
    }
    return ONCECACHE_OK;
}

void principals_print(const Principals *principals, FILE *out) {
    fputs(principals->everyone ? "*" : "", out);
    for (size_t i = 0; i < principals->count; i++)
        fprintf(out, "%s%s%u", i > 0 || principals->everyone ? ", " : "",
                principals->items[i].is_group ? "@" : "", principals->items[i].id);
}
