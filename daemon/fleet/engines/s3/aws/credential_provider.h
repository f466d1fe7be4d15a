/*
 * Finds and caches the AWS credentials that all connections share. Thread-safe. Every source is on
 * this host: it never contacts a cloud's metadata service.
 */
#pragma once

#include "daemon/fleet/engines/engine.h"
#include "daemon/fleet/engines/s3/aws/credentials.h"

typedef struct CredentialProvider CredentialProvider;

Status credential_provider_new(const Engine *engine, CredentialProvider **provider);
void credential_provider_free(CredentialProvider *provider);

/*
 * Waits for a credential_process until at most fleet.timeout after `since`. `generation` grows when
 * the credentials change, and is never 0.
 */
Status credential_provider_get(CredentialProvider *provider, uint64_t since,
                               Credentials *credentials, uint64_t *generation);

/* Makes the next call read the credentials again, unless they have changed since `generation`. */
void credential_provider_invalidate(CredentialProvider *provider, uint64_t generation);
