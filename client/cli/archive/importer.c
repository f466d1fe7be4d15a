/*
 * A durable publish costs a sync of the disk, which is too slow to do for each entry. So entries go
 * in batches:
 *
 * 1. Publish each without waiting for the disk. The daemon commits those that queue up together.
 * 2. Ask the daemon, for each, whether it is on disk.
 * 3. Publish each that is not once more, durably. That waits for its write, or tries a failed write
 *    again and says why it fails. The entries behind it share that commit, so this step is rare.
 *
 * So no entry counts as imported on the strength of step 1, even if the daemon restarts meanwhile.
 */
#include "client/cli/archive/importer.h"

#include "client/cli/format/format.h"
#include "client/cli/query.h"
#include "client/common/terminal.h"
#include "proto/message.h"

/* A batch is kept in memory for step 3, and a payload of 64 KiB or more holds a descriptor. */
#define BATCH_ENTRIES_MAX 1024
#define BATCH_SIZE_MAX (8 * MIB)

typedef struct Pending {
    oncecache_key *key;
    oncecache_draft *draft;
    bool won;
} Pending;

typedef struct Confirmed {
    uint8_t digest[DIGEST_SIZE];
    uint64_t bytes;
    bool won;
} Confirmed;

/*
 * Finds keys in the daemon's listing. An archive's keys are usually in order, so one page answers
 * for many. Each page is twice as long as the useful part of the last, which bounds the waste if
 * they are not, or if the store has other keys between them.
 */
typedef struct Finder {
    Frame page;
    size_t position;
    uint32_t found; /* in this page */
} Finder;

static void finder_clear_cleanup(Finder *finder) {
    frame_clear(&finder->page);
}

/* Moves on to the key, if the rest of the page has it on disk or, with `any`, at all. */
static const Pb__Listed *finder_advance(Finder *finder, ProtobufCBinaryData digest, bool any) {
    const Pb__Listing *listing = finder->page.message ? frame_reply(&finder->page)->listing : NULL;

    while (listing && finder->position < listing->n_entries) {
        const Pb__Listed *listed = listing->entries[finder->position++];
        if (bytes_equal(listed->entry->key->digest, digest) && (any || listed->on_disk)) {
            finder->found++;
            return listed;
        }
    }
    return NULL;
}

/* Gives NULL if the key has no entry. Any answer but "on disk" is a fresh one. */
static Status finder_find(Finder *finder, oncecache_client *client, ProtobufCBinaryData digest,
                          const Pb__Listed **listed) {
    uint32_t limit = MAX(2 * finder->found, 1);

    if ((*listed = finder_advance(finder, digest, false)))
        return ONCECACHE_OK;
    frame_clear(&finder->page);
    *finder = (Finder){0};
    TRY(query_page(client, digest, limit, &finder->page));
    *listed = finder_advance(finder, digest, true);
    return ONCECACHE_OK;
}

static void batch_empty(Importer *importer) {
    for (Pending *batch = importer->batch.items; importer->batch.count > 0;) {
        oncecache_key_free(batch[--importer->batch.count].key);
        oncecache_draft_free(batch[importer->batch.count].draft);
    }
    importer->batch_bytes = 0;
}

void importer_clear_cleanup(Importer *importer) {
    batch_empty(importer);
    free(importer->batch.items);
    free(importer->confirmed.items);
}

/* OK, or MISS after reporting an entry that is too large for the store. */
static Status pending_publish(const Importer *importer, Pending *pending, bool durable) {
    const oncecache_key *key = pending->key;

    oncecache_draft_set_durable(pending->draft, durable);
    Status status = oncecache_publish(importer->client, key, pending->draft);
    if (status == ONCECACHE_E_LIMIT) {
        importer->on_refusal(importer->context, key->hex, key->name, error_message());
        return ONCECACHE_MISS;
    }
    if (status < 0)
        return error_set(status, "cannot import %s: %s", key_label(key), error_message());
    pending->won |= status == ONCECACHE_OK;
    return ONCECACHE_OK;
}

/* Gives whether, since the last call, the daemon has evicted entries and failed no write. */
static Status counters_refresh(Importer *importer, bool *only_evicted) {
    AUTO(frame_clear) Frame reply = {0};

    TRY(query_counters(importer->client, false, &reply));
    uint64_t evictions = counters_get(frame_reply(&reply)->counters, COUNTER_EVICTIONS),
             unwritten = counters_get(frame_reply(&reply)->counters, COUNTER_UNWRITTEN);
    *only_evicted = evictions > importer->evictions && unwritten == importer->unwritten;
    importer->saw_evictions |= evictions != importer->evictions;
    importer->evictions = evictions;
    importer->unwritten = unwritten;
    importer->disk_evictions = counters_get(frame_reply(&reply)->counters, COUNTER_EVICTIONS_DISK);
    importer->uploads_dropped =
        counters_get(frame_reply(&reply)->counters, COUNTER_FLEET_UPLOADS_DROPPED);
    return ONCECACHE_OK;
}

/* Steps 2 and 3. If the store is evicting, to publish a missing entry would only evict another. */
static Status pending_confirm(Importer *importer, Pending *pending, Finder *finder, bool evicting) {
    const Pb__Listed *listed;

    TRY(finder_find(finder, importer->client, pending->key->message.digest, &listed));
    /* After a crash, the entry on disk may be the one that ours was to replace. */
    bool on_disk =
        listed && listed->on_disk &&
        (!pending->won || bytes_equal(listed->entry->id,
                                      bytes_view(pending->draft->published_id, ONCECACHE_ID_SIZE)));
    if (!on_disk && (listed || !evicting)) {
        Status status = pending_publish(importer, pending, true);
        if (status != ONCECACHE_OK)
            return status;
    }
    importer->present += !pending->won;
    importer->imported += pending->won;

    Confirmed confirmed = {.bytes = pending->won ? draft_size(pending->draft) : 0,
                           .won = pending->won};
    memcpy(confirmed.digest, pending->key->digest, DIGEST_SIZE);
    importer->bytes += confirmed.bytes;
    return vector_append(&importer->confirmed, &confirmed, sizeof confirmed);
}

static Status batch_confirm(Importer *importer) {
    AUTO(finder_clear) Finder finder = {0};
    Pending *batch = importer->batch.items;
    bool evicting;

    TRY(counters_refresh(importer, &evicting));
    for (size_t i = 0; i < importer->batch.count; i++)
        TRY(pending_confirm(importer, &batch[i], &finder, evicting));
    batch_empty(importer);
    return ONCECACHE_OK;
}

Status importer_begin(Importer *importer) {
    TRY(counters_refresh(importer, &(bool){0}));
    importer->saw_evictions = false;
    importer->disk_evictions_before = importer->disk_evictions;
    importer->uploads_dropped_before = importer->uploads_dropped;
    return ONCECACHE_OK;
}

Status importer_add(Importer *importer, const oncecache_key *key, oncecache_draft *draft) {
    AUTO(oncecache_draft_free) oncecache_draft *owned = draft;
    AUTO(oncecache_key_free) oncecache_key *kept = key_ref(key);
    Pending pending = {kept, draft};
    /* The last of a batch is durable at once, which spares a large entry from being sent twice. */
    bool last = importer->batch.count + 1 == BATCH_ENTRIES_MAX ||
                importer->batch_bytes + draft_size(draft) >= BATCH_SIZE_MAX;

    if (importer->replace)
        TRY(draft_replace_current(draft, importer->client, key));
    Status status = pending_publish(importer, &pending, last);
    if (status != ONCECACHE_OK)
        return MIN(status, ONCECACHE_OK);
    TRY(vector_append(&importer->batch, &pending, sizeof pending));
    importer->batch_bytes += draft_size(take(owned));
    kept = NULL;
    return last ? batch_confirm(importer) : ONCECACHE_OK;
}

static Status losses_report(Importer *importer) {
    AUTO(finder_clear) Finder finder = {0};
    const Confirmed *entries = importer->confirmed.items;
    char cause[128];
    uint64_t lost = 0;

    for (size_t i = 0; i < importer->confirmed.count; i++) {
        const Pb__Listed *listed;
        TRY(finder_find(&finder, importer->client, bytes_view(entries[i].digest, DIGEST_SIZE),
                        &listed));
        if (listed)
            continue;
        lost++;
        importer->imported -= entries[i].won;
        importer->present -= !entries[i].won;
        importer->bytes -= entries[i].bytes;
    }
    snprintf(cause, sizeof cause, "there was no room to keep %s; %s", entries_readable(lost).text,
             importer->disk_evictions > importer->disk_evictions_before
                 ? "free some of the store's disk, or lower store.min_free"
                 : "raise store.max_size or the quota");
    if (lost > 0)
        importer->on_refusal(importer->context, NULL, "", cause);
    return ONCECACHE_OK;
}

Status importer_finish(Importer *importer) {
    TRY(batch_confirm(importer));
    TRY(counters_refresh(importer, &(bool){0}));
    if (importer->uploads_dropped > importer->uploads_dropped_before)
        say("the fleet is down or could not keep up, and will not get %s",
            entries_readable(importer->uploads_dropped - importer->uploads_dropped_before).text);
    return importer->saw_evictions ? losses_report(importer) : ONCECACHE_OK;
}
