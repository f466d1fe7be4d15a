/* Lookups of more than one key: those that the caller names, or those that the daemon expects. */
#include "client/lib/entry.h"
#include "client/lib/key.h"
#include "proto/message.h"

static Status lookups_send(oncecache_client *client, const oncecache_key *const *keys, size_t count,
                           Frame *reply) {
    Pb__Lookups lookups = PB__LOOKUPS__INIT;
    Pb__Key bare[LOOKUPS_MAX], *list[LOOKUPS_MAX];

    /* Without their fields, which would be most of the work. */
    for (size_t i = 0; i < count; i++) {
        pb__key__init(list[i] = &bare[i]);
        bare[i].digest = keys[i]->message.digest;
        bare[i].name = keys[i]->message.name;
    }
    lookups.keys = list;
    lookups.n_keys = count;
    lookups.token = client->token;
    TRY(client_call(client, REQUEST(LOOKUPS, lookups, &lookups), reply));
    TRY(reply_expect(reply, PB__REPLY__BODY_FINDINGS));
    if (frame_reply(reply)->findings->n_findings != count)
        return error_set(ONCECACHE_E_PROTOCOL, "the daemon did not answer for each key");
    return ONCECACHE_OK;
}

static Status batch_look_up(oncecache_client *client, const oncecache_key *const *keys,
                            size_t count, oncecache_entry **entries) {
    AUTO(frame_clear) Frame reply = {0};

    TRY(lookups_send(client, keys, count, &reply));
    for (size_t i = 0; i < count; i++) {
        Pb__Finding *finding = frame_reply(&reply)->findings->findings[i];
        if (finding->apart)
            TRY(oncecache_lookup(client, keys[i], &entries[i]));
        else if (finding->hit)
            TRY(entry_from_hit(&finding->hit, reply.payload, finding->offset, finding->size,
                               &entries[i]));
    }
    return ONCECACHE_OK;
}

oncecache_status oncecache_lookup_many(oncecache_client *client, const oncecache_key *const *keys,
                                       size_t count, oncecache_entry **entries) {
    Status status = ONCECACHE_OK;
    bool all = true;

    if (count == 0)
        return ONCECACHE_HIT;
    REQUIRE(entries);
    for (size_t i = 0; i < count; i++)
        entries[i] = NULL;
    REQUIRE(client);
    REQUIRE(keys);
    for (size_t i = 0; i < count; i++)
        TRY(key_require_finished(keys[i]));
    for (size_t done = 0; done < count && status >= 0; done += LOOKUPS_MAX)
        status = batch_look_up(client, keys + done, MIN(count - done, LOOKUPS_MAX), entries + done);
    for (size_t i = 0; i < count; i++) {
        all &= entries[i] != NULL;
        if (status < 0)
            oncecache_entry_free(take(entries[i]));
    }
    return status < 0 ? status : all ? ONCECACHE_HIT : ONCECACHE_MISS;
}

oncecache_status oncecache_foresee(oncecache_client *client, uint64_t *position,
                                   uint8_t digest[ONCECACHE_KEY_SIZE], oncecache_entry **entry) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Foresee foresee = PB__FORESEE__INIT;

    REQUIRE(entry);
    *entry = NULL;
    REQUIRE(client);
    REQUIRE(position);
    REQUIRE(digest);
    foresee.position = *position;
    TRY(client_call(client, REQUEST(FORESEE, foresee, &foresee), &reply));
    if (frame_reply(&reply)->body_case == PB__REPLY__BODY_MISS)
        return ONCECACHE_MISS;
    TRY(reply_expect(&reply, PB__REPLY__BODY_FORESEEN));

    Pb__Foreseen *foreseen = frame_reply(&reply)->foreseen;
    if (foreseen->digest.len != DIGEST_SIZE || foreseen->next <= *position)
        return error_set(ONCECACHE_E_PROTOCOL, "malformed reply: no key, or no way on");
    memcpy(digest, foreseen->digest.data, DIGEST_SIZE);
    *position = foreseen->next;
    return entry_from_hit(&foreseen->hit, reply.payload, 0, reply.payload->size, entry);
}
