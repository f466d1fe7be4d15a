/*
 * An entry is on disk, or waits in the catalog to be written or deleted. So each listing and count
 * reads the disk in one transaction, and lets the catalog's unsaved entries override what it finds.
 * A listing goes in pages, in the order of the keys, and leaves out records that are damaged.
 */
#include "daemon/store/listing.h"

#include <utlist.h>

#include "base/text.h"
#include "daemon/runtime/allocate.h"
#include "daemon/store/format/records.h"
#include "proto/message.h"

/* A page is built on the loop, so it is kept small. */
#define PAGE_ENTRIES_MAX 256
#define PAGE_SIZE_MAX MIB

/* Until it is compressed, an entry counts with its full size. */
static uint64_t entry_unsaved_bytes(const Entry *entry) {
    return entry->durability == QUEUED && entry->info
               ? entry->required->size + entry->info->attachment_bytes
               : 0;
}

/* Moves `*address` to the first one at or after it, on disk or unsaved. OK or MISS. */
static Status address_seek(const Catalog *catalog, Transaction *transaction, Address *address) {
    const Address from = *address;
    const Entry *entry;

    Status status = record_seek(transaction, address);
    TRY(status);
    DL_FOREACH2 (catalog->unsaved, entry, unsaved_next) {
        const uint8_t *digest = entry->address.digest;
        if (namespace_equal(&entry->address.space, &from.space) &&
            memcmp(digest, from.digest, DIGEST_SIZE) >= 0 &&
            (status == ONCECACHE_MISS || memcmp(digest, address->digest, DIGEST_SIZE) < 0)) {
            *address = entry->address;
            status = ONCECACHE_OK;
        }
    }
    return status;
}

/* Leaves `listed->entry` NULL for one that is removed or damaged. */
static Status listed_fill(const Catalog *catalog, Transaction *transaction, const Address *address,
                          Pb__Listed *listed) {
    AUTO(message_free) Pb__Record *record = NULL;
    const Entry *known = catalog_overlay(catalog, address);
    UsageRow row = {0};

    if (known && known->durability != ON_DISK) {
        listed->stored_bytes = entry_unsaved_bytes(known);
        if (known->info)
            TRY(message_clone(known->info, &listed->entry));
    } else {
        Status status = record_get(transaction, address, &record);
        if (status != ONCECACHE_OK)
            return status == STATUS_DAMAGED ? ONCECACHE_OK : status;
        TRY(usage_get(transaction, address, &row));
        listed->on_disk = true;
        listed->pinned = row.pinned != 0;
        listed->stored_bytes = usage_bytes(&row);
        listed->entry = take(record->entry);
    }
    hit_buffer_apply(&catalog->hits, address, &row);
    listed->hits = row.hits;
    listed->last_hit_ms = row.hits > 0 ? row.used_ms : 0;
    return ONCECACHE_OK;
}

Status listing_page(const Catalog *catalog, const Address *first, size_t limit, Pb__Listing **out) {
    AUTO(transaction_end) Transaction transaction = {0};
    AUTO(message_free) Pb__Listing *listing = NEW(Pb__Listing);
    Address address = *first;
    size_t size = 0;
    Status status;

    limit = limit == 0 ? PAGE_ENTRIES_MAX : MIN(limit, PAGE_ENTRIES_MAX);
    pb__listing__init(listing);
    listing->entries = allocate(limit, sizeof(Pb__Listed *));
    TRY(transaction_read(&transaction, catalog->database));
    while ((status = address_seek(catalog, &transaction, &address)) == ONCECACHE_OK) {
        if (listing->n_entries == limit || size > PAGE_SIZE_MAX) {
            TRY(bytes_assign(&listing->next, address.digest, DIGEST_SIZE));
            break;
        }
        AUTO(message_free) Pb__Listed *listed = NEW(Pb__Listed);
        pb__listed__init(listed);
        TRY(listed_fill(catalog, &transaction, &address, listed));
        size += pb__listed__get_packed_size(listed);
        if (listed->entry)
            listing->entries[listing->n_entries++] = take(listed);
        if (!address_advance(&address))
            break;
    }
    TRY(status);
    *out = take(listing);
    return ONCECACHE_OK;
}

/* Counts an entry of the overlay in place of the record that it hides. */
static Status totals_overlay(Transaction *transaction, const Entry *entry, Totals *totals) {
    UsageRow hidden;
    Status status = usage_get(transaction, &entry->address, &hidden);

    TRY(status);
    totals->entries -= MIN(totals->entries, status == ONCECACHE_OK);
    totals->stored_bytes -= MIN(totals->stored_bytes, usage_bytes(&hidden));
    totals->entries += entry->info != NULL;
    totals->stored_bytes += entry_unsaved_bytes(entry);
    return ONCECACHE_OK;
}

Status listing_count(const Catalog *catalog, const Namespace *space,
                     uint64_t counters[COUNTER_COUNT]) {
    AUTO(transaction_end) Transaction transaction = {0};
    Totals totals;

    TRY(transaction_read(&transaction, catalog->database));
    TRY(totals_get(&transaction, space, &totals));
    for (const Entry *entry = catalog->entries; entry; entry = entry->hh.next) {
        if (!namespace_equal(&entry->address.space, space))
            continue;
        counters[COUNTER_MEMORY_BYTES] += entry->charge.bytes;
        counters[COUNTER_WRITING] += entry->durability == QUEUED;
        if (entry->durability != ON_DISK)
            TRY(totals_overlay(&transaction, entry, &totals));
    }
    counters[COUNTER_ENTRIES] = totals.entries;
    counters[COUNTER_STORED_BYTES] = totals.stored_bytes;
    counters[COUNTER_PINNED_BYTES] = totals.pinned_bytes;
    return ONCECACHE_OK;
}

bool listing_has_entries(const Catalog *catalog, const Namespace *space) {
    Totals totals;
    return totals_read(catalog->database, space, &totals) >= 0 && totals.entries > 0;
}

static Status overview_add(Pb__Overview *overview, const char *name, const Totals *totals,
                           uint64_t quota) {
    Pb__Namespace **grown =
        reallocarray(overview->namespaces, overview->n_namespaces + 1, sizeof(Pb__Namespace *));

    if (!grown)
        return error_no_memory();
    overview->namespaces = grown;

    Pb__Namespace *item = grown[overview->n_namespaces++] = NEW(Pb__Namespace);
    pb__namespace__init(item);
    item->entries = totals->entries;
    item->stored_bytes = totals->stored_bytes;
    item->pinned_bytes = totals->pinned_bytes;
    item->max_size = quota;
    return string_assign(&item->name, name);
}

Status listing_namespaces(const Catalog *catalog, const Settings *settings, Pb__Overview **out) {
    AUTO(transaction_end) Transaction transaction = {0};
    AUTO(message_free) Pb__Overview *overview = NEW(Pb__Overview);
    Namespace space = {{0}};
    Totals totals;
    DiskUse disk;
    Status status;

    pb__overview__init(overview);
    TRY(database_measure(catalog->database, &disk, &overview->used_bytes));
    overview->file_bytes = disk.file;
    overview->max_size = settings->store_max_size;
    TRY(transaction_read(&transaction, catalog->database));
    while ((status = totals_next(&transaction, &space, &totals)) == ONCECACHE_OK)
        if (text_is_clean(space.name))
            TRY(overview_add(overview, space.name, &totals, settings_quota(settings, space.name)));
    TRY(status);
    *out = take(overview);
    return ONCECACHE_OK;
}
