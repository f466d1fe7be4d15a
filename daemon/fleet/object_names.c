#include "daemon/fleet/object_names.h"

#include <ctype.h>
#include <pwd.h>
#include <stdio.h>

#include "base/text.h"

#define PRIVATE_PREFIX "uid:"

/*
 * Escapes names such as DOMAIN\alice, so that two users never get the same space. A name that is
 * too long gets none.
 */
static FleetSpace space_of_user(const char *user) {
    FleetSpace space = {"user."};
    size_t size = strlen(space.name);

    for (const unsigned char *c = (const unsigned char *)user; *c; c++) {
        if (size + 4 > sizeof space.name)
            return (FleetSpace){""};
        size += (size_t)snprintf(space.name + size, 4,
                                 isalnum(*c) || *c == '-' || *c == '.' ? "%c" : "_%02x", *c);
    }
    return space;
}

FleetSpace fleet_space_of(const Namespace *space, Choice match_users) {
    const char *uid = space->name + strlen(PRIVATE_PREFIX);
    struct passwd user, *found = NULL;
    FleetSpace fleet_space = {""};
    char buffer[16384];

    if (strncmp(space->name, PRIVATE_PREFIX, strlen(PRIVATE_PREFIX)) != 0)
        snprintf(fleet_space.name, sizeof fleet_space.name, "shared.%s", space->name);
    else if (match_users == MATCH_USERS_BY_UID)
        snprintf(fleet_space.name, sizeof fleet_space.name, "uid.%s", uid);
    else if (match_users == MATCH_USERS_BY_NAME)
        (void)getpwuid_r((uid_t)strtoul(uid, NULL, 10), &user, buffer, sizeof buffer, &found);
    return found && *found->pw_name ? space_of_user(found->pw_name) : fleet_space;
}

ObjectName slot_name(const FleetSpace *space, const char *hex) {
    ObjectName name;

    snprintf(name.text, sizeof name.text, "v1/%s/keys/%.64s", space->name, hex);
    return name;
}

ObjectName routine_name(const FleetSpace *space, const uint8_t digest[DIGEST_SIZE]) {
    char hex[DIGEST_HEX_SIZE];
    ObjectName name;

    snprintf(name.text, sizeof name.text, "v1/%s/routines/%s", space->name,
             hex_encode(hex, digest, DIGEST_SIZE));
    return name;
}

ObjectName blob_name(const FleetSpace *space, const Pb__Entry *entry, StreamKind kind) {
    static const char *const kinds[] = {
        [STREAM_REQUIRED] = "parts", [STREAM_ATTACHED] = "attachments", [STREAM_INDEX] = "index"};
    char key[DIGEST_HEX_SIZE], id[2 * ONCECACHE_ID_SIZE + 1];
    ObjectName name;

    snprintf(name.text, sizeof name.text, "v1/%s/blobs/%s-%s.%s", space->name,
             hex_encode(key, entry->key->digest.data, DIGEST_SIZE),
             hex_encode(id, entry->id.data, ONCECACHE_ID_SIZE), kinds[kind]);
    return name;
}

bool slot_name_digest(const char *name, uint8_t digest[DIGEST_SIZE]) {
    const char *slash = strrchr(name, '/');
    return slash && hex_decode(digest, DIGEST_SIZE, slash + 1) == 2 * DIGEST_SIZE;
}
