/*
 * Requests to S3, several at a time on one thread. The client signs them, and sends them again
 * while that may help and fleet.timeout allows. They move only while someone waits for one.
 */
#pragma once

#include "daemon/fleet/engines/s3/aws/credential_provider.h"
#include "daemon/fleet/engines/s3/aws/signature.h"
#include "daemon/fleet/engines/s3/response.h"

#define REQUESTS_MAX 8
/* Of an upload's id, or a listing's token. */
#define S3_TOKEN_SIZE 2048
#define QUERY_SIZE ENCODED_SIZE(S3_TOKEN_SIZE + PREFIX_SIZE + ENGINE_NAME_SIZE + 64)

typedef struct S3Client S3Client;

/* What to ask. Its texts and its body must stay until the request has ended. */
typedef struct S3RequestSpec {
    const char *method;
    const char *folder, *name; /* NULL for the bucket itself */
    const char *query;         /* as Signable wants it, or NULL */
    char header[sizeof(Version) + 32];
    const void *body;
    size_t size;
    size_t object_limit; /* above 0 if the answer is an object's bytes, and not XML */
} S3RequestSpec;

typedef enum {
    REQUEST_IDLE,
    REQUEST_SCHEDULED,
    REQUEST_RUNNING,
    REQUEST_DONE,
} RequestState;

typedef struct S3Request {
    S3RequestSpec spec;
    Response response;
    RequestState state;
    bool resent; /* so an earlier try may have had its effect */

    /* The client's own. */
    S3Client *client;
    CURL *handle;
    struct curl_slist *headers;
    char body_digest[DIGEST_HEX_SIZE], errbuf[CURL_ERROR_SIZE];
    size_t sent, furthest;
    unsigned retries;
    uint64_t due_at, generation, refused_generation;
} S3Request;

struct S3Client {
    Engine engine;
    const S3Address *address;
    CredentialProvider *provider;
    CURLM *multi;
    S3Request requests[REQUESTS_MAX];
    uint64_t progress_at;
    Failure last_error;     /* why a request is being sent again, if nothing has moved since */
    uint64_t hard_deadline; /* see s3_client_cut_short() */
};

Status s3_client_new(EngineSite *site, const S3Address *address, CredentialProvider *provider,
                     Engine **engine);
void s3_client_free(Engine *engine);

/* Begins a call of the engine. Its end drops all requests, and their memory. */
S3Client *s3_call_begin(Engine *engine);
void s3_call_end(S3Client *client);
DEFINE_CLEANUP(S3Client *, s3_call_end)

/* Gives the rest of the call a moment and no more, even if the site is stopping. */
void s3_client_cut_short(S3Client *client);

/* In place of what `request`, one of the client's, was. */
Status s3_request_start(S3Request *request, const S3RequestSpec *spec);

/* Until it is answered, or has more than `size` bytes of a successful answer. */
Status s3_request_await(S3Request *request, size_t size);

/* Starts the client's first request, and awaits all of its answer. */
Status s3_client_request(S3Client *client, const S3RequestSpec *spec, S3Request **request);

/* The error for an answer that the caller cannot use. */
Status s3_request_error(const S3Request *request);
