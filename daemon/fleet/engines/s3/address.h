/* Where a bucket is: from s3://bucket[/prefix], the endpoint, the region and the path style. */
#pragma once

#include "daemon/fleet/engines/common/url.h"

#define REGION_SIZE 64
#define PREFIX_SIZE 512

typedef struct S3Address {
    const char *scheme;
    char host[2 * HOST_SIZE + 16]; /* as in the header Host */
    char root[HOST_SIZE + 1];      /* "/bucket" in path style, else empty */
    char prefix[PREFIX_SIZE + 1];  /* empty, or with a slash at its end */
    char region[REGION_SIZE];
} S3Address;

/* Settings that are not set are taken from the environment, as in AWS's own tools. */
Status s3_address_parse(S3Address *address, const FleetSettings *settings);
