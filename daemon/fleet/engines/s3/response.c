#include "daemon/fleet/engines/s3/response.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "daemon/fleet/engines/s3/address.h"

/* ---- XML ---- */

/* Returns what follows the next opening tag, or NULL. */
static const char *element_find(const char *xml, const char *element) {
    size_t length = strlen(element);

    while ((xml = strchr(xml, '<'))) {
        xml++;
        if (strncmp(xml, element, length) == 0 && xml[length] && strchr("> \t\r\n", xml[length])) {
            xml = strchr(xml, '>');
            return xml ? xml + 1 : NULL;
        }
    }
    return NULL;
}

/* Reads what follows an '&'. Returns 0 for anything but an ASCII character. */
static char entity_decode(const char **xml) {
    static const struct {
        const char *name;
        char character;
    } entities[] = {{"amp;", '&'}, {"lt;", '<'}, {"gt;", '>'}, {"quot;", '"'}, {"apos;", '\''}};
    const char *name = *xml;
    char *end;

    for (size_t i = 0; i < COUNT_OF(entities); i++) {
        if (strncmp(name, entities[i].name, strlen(entities[i].name)) == 0) {
            *xml += strlen(entities[i].name);
            return entities[i].character;
        }
    }
    if (name[0] != '#')
        return 0;
    unsigned long code = name[1] == 'x' ? strtoul(name + 2, &end, 16) : strtoul(name + 1, &end, 10);
    if (*end != ';' || code > 127)
        return 0;
    *xml = end + 1;
    return (char)code;
}

static bool text_decode(const char *xml, char *text, size_t capacity) {
    size_t used = 0;

    while (*xml != '<') {
        char character = *xml++;
        if (character == '&')
            character = entity_decode(&xml);
        if (!character || used + 1 >= capacity)
            return false;
        text[used++] = character;
    }
    text[used] = '\0';
    return xml[1] == '/' && text_is_clean(text);
}

const char *xml_next(const char *xml, const char *element, char *text, size_t capacity) {
    while ((xml = element_find(xml, element)))
        if (text_decode(xml, text, capacity))
            return xml;
    text[0] = '\0';
    return NULL;
}

bool xml_has(const char *xml, const char *element) {
    return element_find(xml, element);
}

/* ---- Errors ---- */

#define EXPIRED "says that the credentials have expired; renew them, or use a credential_process"
#define BAD_TOKEN "refuses the credentials' session token"

typedef struct KnownError {
    const char *code;
    Status status;
    const char *advice;
} KnownError;

static const KnownError known_errors[] = {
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
     "denies access; see the permissions in docs/fleet-s3.md, where even a miss needs "
     "s3:ListBucket, and a policy may demand fleet.sse"},
    {"NoSuchBucket", ONCECACHE_E_INVALID, ADVICE_NO_BUCKET},
    {"InvalidBucketName", ONCECACHE_E_INVALID, "says that the bucket name in fleet.url is invalid"},
    {"QuotaExceeded", ONCECACHE_E_LIMIT, ADVICE_FULL},
    {"XMinioStorageFull", ONCECACHE_E_LIMIT, ADVICE_FULL},
    {"XMinioAdminBucketQuotaExceeded", ONCECACHE_E_LIMIT, ADVICE_FULL},
    {"EntityTooLarge", ONCECACHE_E_LIMIT, "refuses an object of this size"},
};

static bool has_code(const Response *response, const char *code) {
    return strcmp(response->code, code) == 0;
}

static const KnownError *known_error_of(const Response *response) {
    for (size_t i = 0; i < COUNT_OF(known_errors); i++)
        if (has_code(response, known_errors[i].code))
            return &known_errors[i];
    return NULL;
}

/* S3 can report an error inside a 200, and a transient one with a 400. */
void s3_response_classify(Response *response, bool is_object) {
    const char *text = response_text(response);

    if ((!is_object || !response_is_success(response)) && xml_has(text, "Error")) {
        if (!xml_next(text, "Code", response->code, sizeof response->code))
            strcpy(response->code, "Error");
        xml_next(text, "Message", response->message, sizeof response->message);
    }

    const KnownError *known = known_error_of(response);
    if (has_code(response, "NoSuchKey"))
        response->verdict = VERDICT_MISSING;
    else if (has_code(response, "InternalError") || has_code(response, "SlowDown") ||
             has_code(response, "RequestTimeout"))
        response->verdict = VERDICT_TRANSIENT;
    else if (known)
        response->verdict =
            known->status == ONCECACHE_E_DENIED ? VERDICT_CREDENTIALS : VERDICT_FINAL;
    else
        response->verdict = response_verdict(response);
}

/* Servers have no common code for this, and a policy's denial shows only in the message. */
static bool is_about_encryption(const Response *response) {
    return strcasestr(response->code, "kms") || strcasestr(response->message, "kms") ||
           strcasestr(response->message, "encrypt");
}

static bool is_about_region(const Response *response) {
    return response->status / 100 == 3 || has_code(response, "AuthorizationHeaderMalformed") ||
           has_code(response, "IllegalLocationConstraintException");
}

bool s3_response_is_unsupported(const Response *response) {
    return (response->status == 400 || response->status == 405 || response->status == 501) &&
           response->verdict == VERDICT_FINAL && !known_error_of(response) &&
           !is_about_region(response) && !is_about_encryption(response) &&
           !has_code(response, "IncompleteBody");
}

void s3_response_region(const Response *response, char *region, size_t capacity) {
    region[0] = '\0';
    if (is_about_region(response) && !xml_next(response_text(response), "Region", region, capacity))
        response_token(response, "x-amz-bucket-region", region, capacity);
}

static Status region_error(const Response *response, const char *server, const char *method) {
    char region[REGION_SIZE];

    s3_response_region(response, region, sizeof region);
    return response_advise(
        response, server, method, ONCECACHE_E_INVALID, "%s; %s%s",
        response->status / 100 == 3 ? "redirects, which is not followed" : "expects another region",
        region[0] ? "set fleet.region to " : "check fleet.region and fleet.endpoint", region);
}

Status s3_response_explain(const Response *response, const char *server, const char *method) {
    const KnownError *known = known_error_of(response);

    if (is_about_encryption(response) && response->verdict != VERDICT_TRANSIENT &&
        (!known || has_code(response, "AccessDenied")))
        return response_advise(response, server, method, ONCECACHE_E_DENIED,
                               "refuses the encryption; check fleet.sse, fleet.sse_kms_key and the "
                               "key's permissions: %s",
                               response->message);
    if (known)
        return response_advise(response, server, method, known->status, "%s", known->advice);
    if (is_about_region(response))
        return region_error(response, server, method);
    return response_error(response, server, method, "S3");
}
