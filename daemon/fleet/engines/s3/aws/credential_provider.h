/*
 * Finds the credentials that all connections share, and finds them anew when they expire or are
 * refused. Every source is on this host: none is a cloud's metadata service.
 */
#pragma once

#include "daemon/fleet/engines/engine.h"
#include "daemon/fleet/engines/s3/aws/credentials.h"

typedef struct Keyring Keyring;

Status keyring_new(const EngineSite *site, Keyring **keyring);
void keyring_free(Keyring *keyring);

/*
 * Waits until fleet.timeout after `since` at most. `edition` changes when the credentials do, and
 * is never 0.
 */
Status keyring_get(Keyring *keyring, uint64_t since, Credentials *credentials, uint64_t *edition);

/* Has the next keyring_get() look again, unless that edition is outdated already. */
void keyring_doubt(Keyring *keyring, uint64_t edition);
