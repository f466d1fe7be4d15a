#include "daemon/store/fsck.h"

#include "base/vector.h"
#include "daemon/store/format/records.h"
#include "proto/message.h"

typedef struct Fsck {
    Batch *batch;
    Transaction *transaction;
    bool repair;
    uint64_t faults;
    Vector serials; /* of all valid records */
} Fsck;

/* OK if the fault is to be repaired now, else MISS. */
static Status fault_count(Fsck *fsck) {
    fsck->faults++;
    return fsck->repair ? batch_spend(fsck->batch) : ONCECACHE_MISS;
}

/* Counts a fault, and runs `step` if a repair was asked for. */
#define REPAIR(fsck, step)                                                                         \
    do {                                                                                           \
        Status noted = fault_count(fsck);                                                          \
        TRY(noted == ONCECACHE_OK ? (step) : noted);                                               \
    } while (0)

static Status usage_check(Fsck *fsck, const Address *address, const Pb__Record *record) {
    size_t page_size = transaction_page_size(fsck->transaction);
    UsageRow expected = record_usage(record, page_size), row;

    Status found = usage_get(fsck->transaction, address, &row);
    TRY(found);
    Status indexed = eviction_index_check(fsck->transaction, address, &row);
    TRY(indexed);
    if (found == ONCECACHE_OK && indexed == ONCECACHE_OK &&
        record_matches_usage(record, &row, page_size))
        return ONCECACHE_OK;
    expected.pinned = row.pinned == 1;
    TRY(usage_update_priority(fsck->transaction, &address->space, &expected));
    REPAIR(fsck, usage_change(fsck->transaction, address, found == ONCECACHE_OK ? &row : NULL,
                              &expected));
    return ONCECACHE_OK;
}

static Status record_check(Fsck *fsck, Slice key) {
    AUTO(message_free) Pb__Record *record = NULL;
    Address address;

    Status status = address_from_key(&address, key)
                        ? record_get(fsck->transaction, &address, &record)
                        : STATUS_DAMAGED;
    if (status == STATUS_DAMAGED || status == ONCECACHE_MISS) {
        REPAIR(fsck, table_delete_found(fsck->transaction, TABLE_ENTRIES, key));
        return ONCECACHE_OK;
    }
    TRY(status);
    TRY(vector_append(&fsck->serials, &record->serial, sizeof record->serial));
    return usage_check(fsck, &address, record);
}

static Status orphan_usage_check(Fsck *fsck, Slice key) {
    Status status = table_get(fsck->transaction, TABLE_ENTRIES, key, &(Slice){0});

    /* Eviction deletes the row's index entries when it reaches them. */
    if (status == ONCECACHE_MISS)
        REPAIR(fsck, table_delete_found(fsck->transaction, TABLE_USAGE, key));
    return status;
}

static Status table_check(Fsck *fsck, Table table, Status (*check)(Fsck *fsck, Slice key)) {
    Position position = {0};
    Status status;

    while ((status = table_next(fsck->transaction, table, &position, &(Slice){0})) == ONCECACHE_OK)
        TRY(check(fsck, position_key(&position)));
    return status;
}

static int serial_compare(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static Status chunks_check(Fsck *fsck) {
    uint64_t serial = 0;
    Status status;

    /* Serial 0 is never assigned. It keeps bsearch() from getting a NULL array. */
    TRY(vector_append(&fsck->serials, &serial, sizeof serial));
    vector_sort(&fsck->serials, sizeof serial, serial_compare);
    while ((status = streams_next(fsck->transaction, &serial)) == ONCECACHE_OK) {
        if (bsearch(&serial, fsck->serials.items, fsck->serials.count, sizeof serial,
                    serial_compare))
            continue;
        status = streams_are_garbage(fsck->transaction, serial);
        TRY(status);
        if (status == ONCECACHE_MISS)
            REPAIR(fsck, streams_abandon(fsck->transaction, serial));
    }
    return status;
}

static Status totals_check(Fsck *fsck, Slice key) {
    Namespace space = {{0}};
    Totals totals, expected;

    if (key.size >= NAMESPACE_SIZE || memchr(key.data, 0, key.size)) {
        REPAIR(fsck, table_delete_found(fsck->transaction, TABLE_TOTALS, key));
        return ONCECACHE_OK;
    }
    memcpy(space.name, key.data, key.size);
    TRY(totals_count(fsck->transaction, &space, &expected));
    TRY(totals_get(fsck->transaction, &space, &totals));
    expected.clock = totals.clock;
    if (memcmp(&totals, &expected, sizeof expected) != 0)
        REPAIR(fsck, totals_put(fsck->transaction, &space, &expected));
    return ONCECACHE_OK;
}

/* Eviction finds a namespace by its totals row. totals_check() corrects the row that this adds. */
static Status namespace_check(Fsck *fsck, Slice key) {
    Address address;
    Totals totals;

    if (!address_from_key(&address, key))
        return ONCECACHE_OK;
    TRY(totals_get(fsck->transaction, &address.space, &totals));
    if (totals.entries == 0)
        REPAIR(fsck, totals_put(fsck->transaction, &address.space, &(Totals){.entries = 1}));
    return ONCECACHE_OK;
}

static Status fsck_run(Fsck *fsck) {
    TRY(table_check(fsck, TABLE_ENTRIES, record_check));
    TRY(table_check(fsck, TABLE_USAGE, orphan_usage_check));
    TRY(table_check(fsck, TABLE_USAGE, namespace_check));
    TRY(table_check(fsck, TABLE_TOTALS, totals_check));
    return chunks_check(fsck);
}

Status store_fsck(Batch *batch, bool repair, uint64_t *faults) {
    Fsck fsck = {.batch = batch, .transaction = &batch->transaction, .repair = repair};
    /* A check without repair must also work on a disk that takes no writes. */
    Status status =
        repair ? batch_begin(batch) : transaction_read(fsck.transaction, batch->evictor.database);

    if (status >= 0)
        status = fsck_run(&fsck);
    if (status >= 0 && repair)
        status = batch_commit(batch);
    transaction_end(fsck.transaction);
    free(fsck.serials.items);
    *faults = fsck.faults;
    return status < 0 ? status : ONCECACHE_OK;
}
