/* Reading attachments, which no hit ever carries. */
#include "client/lib/entry.h"
#include "client/lib/key.h"
#include "proto/message.h"

/* HIT with one batch, or MISS. */
static Status batch_read(oncecache_client *client, const oncecache_key *key, Pb__Read *read,
                         oncecache_entry **batch, bool *more) {
    AUTO(frame_clear) Frame reply = {0};

    REQUIRE(client);
    TRY(key_require_finished(key));
    read->digest = key->message.digest;
    TRY(client_call(client, REQUEST(READ, read, read), &reply));
    if (frame_reply(&reply)->body_case == PB__REPLY__BODY_MISS)
        return ONCECACHE_MISS;
    TRY(reply_expect(&reply, PB__REPLY__BODY_ATTACHMENTS));

    const Pb__Attachments *attachments = frame_reply(&reply)->attachments;
    /* Callers make paths of these names. */
    for (size_t i = 0; i < attachments->n_parts; i++)
        TRY(part_name_check(attachments->parts[i]->name));
    *more = attachments->more && attachments->n_parts > 0;
    TRY(entry_from_frame(&reply, PARTS_OF(attachments), attachments->id, batch));
    return ONCECACHE_HIT;
}

oncecache_status oncecache_read_attachment(oncecache_client *client, const oncecache_key *key,
                                           const char *name, oncecache_entry **out) {
    AUTO(oncecache_entry_free) oncecache_entry *entry = NULL;
    Pb__Read read = PB__READ__INIT;
    bool more;

    REQUIRE(out);
    *out = NULL;
    REQUIRE(name);
    TRY(part_name_check(name));
    read.name = (char *)name;
    TRY(batch_read(client, key, &read, &entry, &more));
    if (!oncecache_entry_part(entry, name, NULL))
        return ONCECACHE_MISS;
    *out = take(entry);
    return ONCECACHE_HIT;
}

oncecache_status oncecache_visit_attachments(oncecache_client *client, const oncecache_key *key,
                                             oncecache_visit_fn *visit, void *user) {
    Pb__Read read = PB__READ__INIT;
    uint8_t id[ONCECACHE_ID_SIZE];

    REQUIRE(visit);
    for (bool more = true; more;) {
        AUTO(oncecache_entry_free) oncecache_entry *batch = NULL;
        Status status = batch_read(client, key, &read, &batch, &more);
        if (status != ONCECACHE_HIT)
            return status;
        for (size_t i = 0; i < batch->parts.count; i++) {
            const Pb__Part *part = batch->parts.items[i];
            const void *data = part_is_present(part) ? batch->payload->data + part->offset : NULL;
            if (!visit(user, part->name, data, part->size))
                return ONCECACHE_HIT;
        }
        /* All batches must come from one publish. */
        read.id = bytes_view(memcpy(id, batch->id, sizeof id), sizeof id);
        read.first += (uint32_t)batch->parts.count;
    }
    return ONCECACHE_HIT;
}
