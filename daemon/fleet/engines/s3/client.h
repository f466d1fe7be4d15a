/*
 * Runs several S3 requests at a time on one thread. Requests make progress only while the caller is
 * inside s3_request_await().
 */
#pragma once

#include "daemon/fleet/engines/s3/aws/credential_provider.h"
#include "daemon/fleet/engines/s3/aws/signature.h"
#include "daemon/fleet/engines/s3/response.h"

#define REQUESTS_MAX 8
/* The size of a multipart upload's id, or of a listing's continuation token. */
#define S3_TOKEN_SIZE 2048
#define QUERY_SIZE ENCODED_SIZE(S3_TOKEN_SIZE + PREFIX_SIZE + ENGINE_NAME_SIZE + 64)

/* The Engine's `shared`. */
typedef struct S3Shared {
    S3Address address;
    CredentialProvider *provider;
} S3Shared;

typedef struct S3Client S3Client;

/* Its strings and its body must stay valid until the request has ended. */
typedef struct S3RequestSpec {
    const char *method;
    const char *folder, *name; /* NULL for the bucket itself */
    const char *query;         /* in the form that SigningInput needs, or NULL */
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
    bool resent; /* if so, an earlier try may have taken effect */

    /* Private to the client. */
    S3Client *client;
    CURL *handle;
    struct curl_slist *headers;
    char body_digest[DIGEST_HEX_SIZE], errbuf[CURL_ERROR_SIZE];
    size_t sent, furthest;
    unsigned retries;
    uint64_t due_at, generation, refused_generation;
} S3Request;

struct S3Client {
    EngineConn conn;
    const S3Address *address;
    CredentialProvider *provider;
    CURLM *multi;
    S3Request requests[REQUESTS_MAX];
    uint64_t progress_at;
    Failure last_error;     /* the cause of the latest retry, until there is progress */
    uint64_t hard_deadline; /* see s3_client_cut_short() */
};

Status s3_client_new(Engine *engine, EngineConn **conn);
void s3_client_free(EngineConn *conn);

/* Brackets one call of the engine. Ending it cancels all requests, and frees their memory. */
S3Client *s3_call_begin(EngineConn *conn);
void s3_call_end(S3Client *client);
DEFINE_CLEANUP(S3Client *, s3_call_end)

/* Gives the rest of the call 250 ms, even if the daemon is stopping. For cleaning up. */
void s3_client_cut_short(S3Client *client);

/* Starts one of the client's `requests`, cancelling whatever it was doing. */
Status s3_request_start(S3Request *request, const S3RequestSpec *spec);

/* Waits until the request is done, or has more than `size` bytes of a successful response. */
Status s3_request_await(S3Request *request, size_t size);

/* Runs one request to its end, in the client's first slot. */
Status s3_client_request(S3Client *client, const S3RequestSpec *spec, S3Request **request);

/* The error for an answer that the caller cannot use. */
Status s3_request_error(const S3Request *request);
