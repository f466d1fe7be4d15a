#include "daemon/fleet/engines/s3/s3.h"

#include "daemon/fleet/engines/s3/blobs.h"
#include "daemon/fleet/engines/s3/cells.h"

typedef struct S3Shared {
    S3Address address;
    CredentialProvider *provider;
} S3Shared;

static Status s3_site_open(EngineSite *site) {
    AUTO(free) S3Shared *shared = calloc(1, sizeof *shared);

    if (!shared)
        return error_no_memory();
    TRY(s3_address_parse(&shared->address, site->settings));
    TRY(credential_provider_new(site, &shared->provider));
    site->shared = take(shared);
    return ONCECACHE_OK;
}

static void s3_site_close(EngineSite *site) {
    S3Shared *shared = take(site->shared);

    credential_provider_free(shared->provider);
    free(shared);
}

static Status s3_open(EngineSite *site, Engine **engine) {
    S3Shared *shared = site->shared;
    return s3_client_new(site, &shared->address, shared->provider, engine);
}

const EngineKind s3_kind = {
    .site_open = s3_site_open,
    .site_close = s3_site_close,
    .open = s3_open,
    .close = s3_client_free,
    .read = s3_cell_read,
    .write = s3_cell_write,
    .find = s3_cells_find,
    .put_blob = s3_blob_put,
    .get_blob = s3_blob_get,
    .remove_blob = s3_blob_remove,
};
