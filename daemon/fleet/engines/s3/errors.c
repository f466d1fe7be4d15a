#include "daemon/fleet/engines/s3/errors.h"

#include <stdio.h>

#include "daemon/fleet/engines/s3/xml.h"

#define EXPIRED "says that the credentials have expired; renew them, or use a credential_process"
#define BAD_TOKEN "refuses the credentials' session token"
#define FULL "is full; make room, or let a lifecycle rule expire old objects"

static const struct {
    const char *code;
    Status status;
    const char *advice;
} known_errors[] = {
    {"InvalidAccessKeyId", ONCECACHE_E_DENIED,
     "does not know the access key id; check the credentials, and fleet.endpoint"},
    {"SignatureDoesNotMatch", ONCECACHE_E_DENIED,
     "refuses the signature; check the secret access key"},
    {"ExpiredToken", ONCECACHE_E_DENIED, EXPIRED},
    {"TokenRefreshRequired", ONCECACHE_E_DENIED, EXPIRED},
    {"InvalidToken", ONCECACHE_E_DENIED, BAD_TOKEN},
    {"InvalidTokenId", ONCECACHE_E_DENIED, BAD_TOKEN},
    {"RequestTimeTooSkewed", ONCECACHE_E_DENIED,
     "needs this host's clock to be within 15 minutes of its own; set the clock"},
    {"AccessDenied", ONCECACHE_E_DENIED,
     "denies access; see the permissions in docs/fleet.md, where even a miss needs s3:ListBucket"},
    {"NoSuchBucket", ONCECACHE_E_INVALID, "has no bucket of the name in fleet.url; create it"},
    {"InvalidBucketName", ONCECACHE_E_INVALID, "takes no bucket of the name in fleet.url"},
    {"QuotaExceeded", ONCECACHE_E_LIMIT, FULL},
    {"XMinioStorageFull", ONCECACHE_E_LIMIT, FULL},
    {"XMinioAdminBucketQuotaExceeded", ONCECACHE_E_LIMIT, FULL},
    {"EntityTooLarge", ONCECACHE_E_LIMIT, "takes no object of this size"},
};

bool response_is_transient(const Response *response) {
    unsigned status = response->status;

    /* Those by name can also come late, in the body of a 200, or as a 400. */
    return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504) ||
           response_has_code(response, "InternalError") ||
           response_has_code(response, "SlowDown") || response_has_code(response, "RequestTimeout");
}

bool response_blames_credentials(const Response *response) {
    for (size_t i = 0; i < COUNT_OF(known_errors); i++)
        if (response_has_code(response, known_errors[i].code))
            return known_errors[i].status == ONCECACHE_E_DENIED;
    return response->status == 401 || response->status == 403;
}

static Status error_by_http_status(const char *server, const Response *response, const char *what) {
    const char *text = response_text(response);
    bool moved = response->status / 100 == 3;
    char region[REGION_SIZE], message[256];

    if (!xml_next(text, "Region", region, sizeof region))
        snprintf(region, sizeof region, "%s", response->region);
    if (moved || response_has_code(response, "AuthorizationHeaderMalformed"))
        return error_set(ONCECACHE_E_INVALID, "%s %s; %s%s (%s)", server,
                         moved ? "redirects, which is not followed" : "expects another region",
                         region[0] ? "set fleet.region to "
                                   : "check fleet.region and fleet.endpoint",
                         region, what);
    if (response_blames_credentials(response))
        return error_set(ONCECACHE_E_DENIED, "%s refuses the credentials (%s)", server, what);
    if (response->status == 507)
        return error_set(ONCECACHE_E_LIMIT, "%s " FULL " (%s)", server, what);
    if (response_is_transient(response))
        return error_set(ONCECACHE_E_UNAVAILABLE,
                         "%s was overloaded or failing for all of fleet.timeout (%s)", server,
                         what);
    if (!response->code[0])
        return error_set(ONCECACHE_E_PROTOCOL,
                         "%s answers as no S3 would; check fleet.endpoint (%s)", server, what);
    xml_next(text, "Message", message, sizeof message);
    return error_set(ONCECACHE_E_PROTOCOL, "%s refuses: %s (%s)", server, message, what);
}

Status response_error(const char *server, const char *method, const Response *response) {
    char what[ERROR_CODE_SIZE + 48];

    snprintf(what, sizeof what, "HTTP %u%s%s, on %s", response->status,
             response->code[0] ? " " : "", response->code, method);
    for (size_t i = 0; i < COUNT_OF(known_errors); i++)
        if (response_has_code(response, known_errors[i].code))
            return error_set(known_errors[i].status, "%s %s (%s)", server, known_errors[i].advice,
                             what);
    return error_by_http_status(server, response, what);
}
