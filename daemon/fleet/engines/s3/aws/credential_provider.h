/*
 * Finds the credentials that all connections share, and finds them anew when they expire or are
 * refused. Every source is on this host: none is a cloud's metadata service.
 */
#pragma once

#include "daemon/fleet/engines/engine.h"
#include "daemon/fleet/engines/s3/aws/credentials.h"

typedef struct CredentialProvider CredentialProvider;

Status credential_provider_new(const EngineSite *site, CredentialProvider **provider);
void credential_provider_free(CredentialProvider *provider);

/*
 * Waits until fleet.timeout after `since` at most. `edition` changes when the credentials do, and
 * is never 0.
 */
Status credential_provider_get(CredentialProvider *provider, uint64_t since,
                               Credentials *credentials, uint64_t *generation);

/* Has the next credential_provider_get() look again, unless that edition is outdated already. */
void credential_provider_invalidate(CredentialProvider *provider, uint64_t generation);
