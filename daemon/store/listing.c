/*
 * An entry is on disk, or waits in the catalog to be written or deleted. So the loop notes the
 * catalog's unsaved entries, and a thread merges them with the records of one transaction. A
 * listing goes in pages, in the order of the keys, and leaves out records that are damaged.
 */
#include "daemon/store/listing.h"

#include <utlist.h>

#include "daemon/runtime/allocate.h"
#include "daemon/store/format/records.h"
#include "proto/message.h"

/* A read must be short, as the writer waits for it. */
#define PAGE_ENTRIES_MAX 256
#define PAGE_SIZE_MAX MIB

typedef struct Unsaved {
    Entry *entry;
    uint64_t bytes;
} Unsaved;

typedef struct ListingTask {
    Task task;
    Catalog *catalog;
    Address first;
    size_t limit;
    ListingDone *done;
    void *context;
    Pb__Listing *listing;
    size_t unsaved_count;
    Unsaved unsaved[]; /* from `first` on */
} ListingTask;

static int digest_compare(const Address *left, const Address *right) {
    return memcmp(left->digest, right->digest, DIGEST_SIZE);
}

static int unsaved_compare(const void *left, const void *right) {
    return digest_compare(&((const Unsaved *)left)->entry->address,
                          &((const Unsaved *)right)->entry->address);
}

/* Each leaves `listed->entry` NULL for an entry that is removed or damaged. */
static Status listed_from_memory(const Unsaved *unsaved, Pb__Listed *listed) {
    listed->stored_bytes = unsaved->bytes;
    return unsaved->entry->info ? message_clone(unsaved->entry->info, &listed->entry)
                                : ONCECACHE_OK;
}

static Status listed_from_disk(Transaction *transaction, const Address *address,
                               Pb__Listed *listed) {
    AUTO(message_free) Pb__Record *record = NULL;
    UsageRow row = {0};

    Status status = record_get(transaction, address, &record);
    if (status != ONCECACHE_OK)
        return status == STATUS_DAMAGED ? ONCECACHE_OK : status;
    TRY(usage_get(transaction, address, &row));
    listed->on_disk = true;
    listed->pinned = row.pinned != 0;
    listed->stored_bytes = usage_bytes(&row);
    listed->hits = row.hits;
    listed->last_hit_ms = row.used_ms;
    listed->entry = take(record->entry);
    return ONCECACHE_OK;
}

static Status listing_work(Task *task) {
    ListingTask *page = CONTAINER_OF(task, ListingTask, task);
    AUTO(transaction_end) Transaction transaction = {0};
    const Unsaved *unsaved = page->unsaved, *end = unsaved + page->unsaved_count;
    Pb__Listing *listing = page->listing;
    Address address = page->first;
    size_t size = 0;

    qsort(page->unsaved, page->unsaved_count, sizeof *page->unsaved, unsaved_compare);
    TRY(transaction_read(&transaction, page->catalog->database));
    do {
        Status status = record_seek(&transaction, &address);
        TRY(status);
        bool in_memory = unsaved < end && (status == ONCECACHE_MISS ||
                                           digest_compare(&unsaved->entry->address, &address) <= 0);
        if (in_memory)
            address = unsaved->entry->address;
        else if (status == ONCECACHE_MISS)
            break;
        if (listing->n_entries == page->limit || size > PAGE_SIZE_MAX)
            return bytes_assign(&listing->next, address.digest, DIGEST_SIZE);

        AUTO(message_free) Pb__Listed *listed = NEW(Pb__Listed);
        pb__listed__init(listed);
        TRY(in_memory ? listed_from_memory(unsaved++, listed)
                      : listed_from_disk(&transaction, &address, listed));
        size += pb__listed__get_packed_size(listed);
        if (listed->entry)
            listing->entries[listing->n_entries++] = take(listed);
    } while (address_advance(&address));
    return ONCECACHE_OK;
}

static void listed_add_hits(const ListingTask *page, Pb__Listed *listed) {
    UsageRow row = {.hits = listed->hits, .used_ms = listed->last_hit_ms};
    Address address = page->first;

    memcpy(address.digest, listed->entry->key->digest.data, DIGEST_SIZE);
    hit_buffer_apply(&page->catalog->hits, &address, &row);
    listed->hits = row.hits;
    listed->last_hit_ms = row.hits > 0 ? row.used_ms : 0;
}

static void listing_done(Task *task, Status status) {
    AUTO(free) ListingTask *page = CONTAINER_OF(task, ListingTask, task);
    AUTO(message_free) Pb__Listing *listing = page->listing;

    for (size_t i = 0; i < listing->n_entries; i++)
        listed_add_hits(page, listing->entries[i]);
    hit_buffer_release(&page->catalog->hits);
    for (size_t i = 0; i < page->unsaved_count; i++)
        entry_unref(page->unsaved[i].entry);
    page->done(page->context, status, listing);
}

void listing_start(Catalog *catalog, const Address *first, size_t limit, ListingDone *done,
                   void *context) {
    Entry *entry;
    size_t most;

    DL_COUNT2(catalog->unsaved, entry, most, unsaved_next);
    ListingTask *page = allocate(1, sizeof *page + most * sizeof *page->unsaved);
    *page = (ListingTask){
        .catalog = catalog,
        .first = *first,
        .limit = limit == 0 ? PAGE_ENTRIES_MAX : MIN(limit, PAGE_ENTRIES_MAX),
        .done = done,
        .context = context,
        .listing = NEW(Pb__Listing),
    };
    pb__listing__init(page->listing);
    page->listing->entries = allocate(page->limit, sizeof(Pb__Listed *));
    DL_FOREACH2 (catalog->unsaved, entry, unsaved_next)
        if (namespace_equal(&entry->address.space, &first->space) &&
            digest_compare(&entry->address, first) >= 0)
            page->unsaved[page->unsaved_count++] =
                (Unsaved){entry_ref(entry), entry_unsaved_bytes(entry)};
    hit_buffer_hold(&catalog->hits);
    task_start(&page->task, catalog->loop, NULL, 0, listing_work, listing_done);
}
