/*
 * The library's part in `oncecache run --verify`: which hits to check, and what follows from a
 * comparison. The front end compiles, and chooses the bytes to compare.
 *
 * A difference has three effects, each of which is tried even if another fails:
 *
 * 1. The file that `run` has named is marked, so the job fails the check whichever daemon or
 *    namespace this worker uses.
 * 2. The daemon counts the difference and rejects the entry.
 * 3. Both versions are published as the attachments of an auxiliary entry, for `explain`.
 */
#include "client/lib/verify.h"

#include <stdio.h>
#include <string.h>

#include "base/quantity.h"
#include "client/lib/lease.h"
#include "proto/message.h"

/* The SHA-256 of the key's digest followed by `salt`, which has at most WORD_MAX bytes. */
static Status digest_salted(const oncecache_key *key, const void *salt, size_t size,
                            uint8_t digest[DIGEST_SIZE]) {
    uint8_t joined[DIGEST_SIZE + WORD_MAX];

    memcpy(mempcpy(joined, key->digest, DIGEST_SIZE), salt, size);
    return digest_of(joined, DIGEST_SIZE + size, digest);
}

/* The job's name is random, so its workers agree on the sample and the next job takes another. */
bool oncecache_should_verify(const oncecache_client *client, const oncecache_key *key) {
    uint8_t digest[DIGEST_SIZE];
    uint64_t draw;

    if (!client || client->verify_share == 0 || key_require_finished(key) < 0 ||
        digest_salted(key, client->endpoint.job, strlen(client->endpoint.job), digest) < 0)
        return false;
    memcpy(&draw, digest, sizeof draw);
    return draw % FRACTION_WHOLE < client->verify_share;
}

static Status compared_send(oncecache_client *client, Pb__Compared *compared) {
    AUTO(frame_clear) Frame reply = {0};

    return query_always(client, REQUEST(COMPARED, compared, compared), PB__REPLY__BODY_DONE,
                        &reply);
}

/* The key depends on the entry's id, so workers that find the same wrong entry store one copy. */
static Status versions_key_make(const oncecache_key *key, const uint8_t id[ONCECACHE_ID_SIZE],
                                oncecache_key **versions) {
    char name[sizeof VERSIONS_NAME_PREFIX + LABEL_MAX];
    uint8_t digest[DIGEST_SIZE];

    snprintf(name, sizeof name, VERSIONS_NAME_PREFIX "%s", key->name);
    TRY(digest_salted(key, id, ONCECACHE_ID_SIZE, digest));
    return oncecache_key_from_digest(name, digest, versions);
}

static Status versions_publish(oncecache_client *client, const oncecache_key *key,
                               const oncecache_key *versions, ProtobufCBinaryData cached,
                               ProtobufCBinaryData fresh) {
    AUTO(oncecache_draft_free) oncecache_draft *draft = NULL;

    TRY(oncecache_draft_new(&draft));
    /* Every entry needs an executable. This one says which key the versions belong to. */
    TRY(oncecache_draft_add(draft, ONCECACHE_EXECUTABLE, key->hex, strlen(key->hex)));
    TRY(oncecache_draft_attach(draft, VERSION_CACHED, cached.data, cached.len));
    TRY(oncecache_draft_attach(draft, VERSION_FRESH, fresh.data, fresh.len));
    return oncecache_publish(client, versions, draft);
}

static Status difference_report(oncecache_client *client, const oncecache_key *key,
                                Pb__Compared *compared, ProtobufCBinaryData cached,
                                ProtobufCBinaryData fresh) {
    AUTO(oncecache_key_free) oncecache_key *versions = NULL;

    marker_file_mark(secure_getenv(DIFFERENCE_FILE_VARIABLE));
    TRY(versions_key_make(key, compared->id.data, &versions));
    compared->outcome = PB__COMPARED__OUTCOME__DIFFERENT;
    compared->versions = versions->message.digest;

    Status status = compared_send(client, compared);
    /* A daemon that does not know the request can still remove the entry. */
    if (status == ONCECACHE_E_PROTOCOL)
        status =
            oncecache_reject(client, key, compared->id.data, "it differs from a fresh compile");
    /* The entry is no longer served, though its removal has yet to reach the disk. */
    if (status == ONCECACHE_E_STORE)
        client_log_once(client, NOTICE_ALWAYS, ONCECACHE_LOG_WARNING, "rejecting %s: %s",
                        key_label(key), error_message());
    else
        TRY(status);
    (void)publish_log(client, versions, versions_publish(client, key, versions, cached, fresh));
    return ONCECACHE_OK;
}

oncecache_status oncecache_compare(oncecache_client *client, const oncecache_key *key,
                                   const uint8_t id[ONCECACHE_ID_SIZE], const void *cached,
                                   size_t cached_size, const void *fresh, size_t fresh_size) {
    ProtobufCBinaryData before = bytes_view(cached, cached_size),
                        after = bytes_view(fresh, fresh_size);
    Pb__Compared compared = PB__COMPARED__INIT;

    REQUIRE(client);
    REQUIRE(id);
    if (cached_size > 0)
        REQUIRE(cached);
    if (fresh_size > 0)
        REQUIRE(fresh);
    TRY(key_require_finished(key));
    compared.key = (Pb__Key *)&key->message;
    compared.id = bytes_view(id, ONCECACHE_ID_SIZE);
    if (bytes_equal(before, after)) {
        compared.outcome = PB__COMPARED__OUTCOME__EQUAL;
        /* A hit that goes uncounted can only make `run` report fewer verified hits. */
        (void)compared_send(client, &compared);
        return ONCECACHE_OK;
    }
    if (difference_report(client, key, &compared, before, after) < 0)
        client_log_once(client, NOTICE_ALWAYS, ONCECACHE_LOG_WARNING,
                        "the cached %s (%.12s) differs from a fresh compile, and is still in the "
                        "cache: %s",
                        key_label(key), key->hex, error_message());
    else
        client_log_once(client, NOTICE_ALWAYS, ONCECACHE_LOG_WARNING,
                        "the cached %s differs from a fresh compile; see `oncecache explain %.12s`",
                        key_label(key), key->hex);
    return ONCECACHE_DIFFERENT;
}

oncecache_status oncecache_count_unverified(oncecache_client *client, const char *reason) {
    Pb__Compared compared = PB__COMPARED__INIT;

    REQUIRE(client);
    REQUIRE(reason);
    compared.outcome = PB__COMPARED__OUTCOME__NOT_COMPARABLE;
    compared.reason = (char *)reason;
    return compared_send(client, &compared);
}
