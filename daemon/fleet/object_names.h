/* What things are called in the engine. */
#pragma once

#include "daemon/cache/address.h"
#include "daemon/fleet/engines/engine.h"
#include "daemon/store/format/streams.h"
#include "entry.pb-c.h"

/* Random, and tells one fleet from another. */
#define IDENTITY_CELL "v1/identity"

/* "user.alice", "uid.1000" or "shared.team". Empty for a namespace that stays on this host. */
typedef struct FleetSpace {
    char name[96];
} FleetSpace;

/* May ask a name service, so not for the loop. */
FleetSpace fleet_space_of(const Namespace *space, Choice match_users);

typedef struct ObjectName {
    char text[ENGINE_NAME_SIZE];
} ObjectName;

/* `hex` is a key, or the start of one. */
ObjectName slot_name(const FleetSpace *space, const char *hex);
ObjectName routine_name(const FleetSpace *space, const uint8_t digest[DIGEST_SIZE]);
ObjectName blob_name(const FleetSpace *space, const Pb__Entry *entry, StreamKind kind);

/* False if it is not the name of a slot. */
bool slot_name_digest(const char *name, uint8_t digest[DIGEST_SIZE]);
