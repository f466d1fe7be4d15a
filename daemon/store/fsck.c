#include "daemon/store/fsck.h"

#include "daemon/runtime/allocate.h"
#include "daemon/store/format/records.h"
#include "proto/message.h"

typedef struct Audit {
    Batch *batch;
    Transaction *transaction;
    bool repair;
    uint64_t faults;
    uint64_t *serials; /* that records own */
    size_t serial_count, serial_capacity;
} Audit;

/* OK if the fault is to be mended now, else MISS. */
static Status fault_note(Audit *audit) {
    audit->faults++;
    return audit->repair ? batch_spend(audit->batch, ENTRY_WRITE_SIZE) : ONCECACHE_MISS;
}

/* Counts a fault, and mends it with `step` if that was asked for. */
#define MEND(audit, step)                                                                          \
    do {                                                                                           \
        Status noted = fault_note(audit);                                                          \
        TRY(noted == ONCECACHE_OK ? (step) : noted);                                               \
    } while (0)

static Status serial_note(Audit *audit, uint64_t serial) {
    if (audit->serial_count == audit->serial_capacity) {
        size_t capacity = MAX(2 * audit->serial_capacity, 1024);
        uint64_t *serials = reallocarray(audit->serials, capacity, sizeof *serials);
        if (!serials)
            return error_no_memory();
        audit->serials = serials;
        audit->serial_capacity = capacity;
    }
    audit->serials[audit->serial_count++] = serial;
    return ONCECACHE_OK;
}

static Status line_audit(Audit *audit, const Address *address, const Pb__Record *record) {
    Line due = record_line(record), line;

    Status found = ledger_get(audit->transaction, address, &line);
    TRY(found);
    Status ranked = ranks_check(audit->transaction, address, &line);
    TRY(ranked);
    if (found == ONCECACHE_OK && ranked == ONCECACHE_OK && line.serial == due.serial &&
        line.kept_bytes == due.kept_bytes && line.attached_bytes == due.attached_bytes)
        return ONCECACHE_OK;
    due.pinned = line.pinned == 1;
    TRY(ledger_appraise(audit->transaction, &address->space, &due));
    MEND(audit,
         ledger_change(audit->transaction, address, found == ONCECACHE_OK ? &line : NULL, &due));
    return ONCECACHE_OK;
}

static Status record_audit(Audit *audit, Slice key) {
    AUTO(message_free) Pb__Record *record = NULL;
    Address address;

    Status status = address_from_key(&address, key)
                        ? record_get(audit->transaction, &address, &record)
                        : STATUS_DAMAGED;
    if (status == STATUS_DAMAGED || status == ONCECACHE_MISS) {
        MEND(audit, table_delete_found(audit->transaction, TABLE_ENTRIES, key));
        return ONCECACHE_OK;
    }
    TRY(status);
    TRY(serial_note(audit, record->serial));
    return line_audit(audit, &address, record);
}

static Status orphan_line_audit(Audit *audit, Slice key) {
    Status status = table_get(audit->transaction, TABLE_ENTRIES, key, &(Slice){0});

    /* Its ranks go when eviction comes to them. */
    if (status == ONCECACHE_MISS)
        MEND(audit, table_delete_found(audit->transaction, TABLE_LEDGER, key));
    return status;
}

static Status table_audit(Audit *audit, Table table, Status (*check)(Audit *audit, Slice key)) {
    Position position = {0};
    Status status;

    while ((status = table_next(audit->transaction, table, &position, &(Slice){0})) == ONCECACHE_OK)
        TRY(check(audit, position_key(&position)));
    return status;
}

static int serial_compare(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static Status chunks_audit(Audit *audit) {
    uint64_t serial = 0;
    Status status;

    TRY(serial_note(audit, 0));
    qsort(audit->serials, audit->serial_count, sizeof serial, serial_compare);
    while ((status = streams_next(audit->transaction, &serial)) == ONCECACHE_OK) {
        if (bsearch(&serial, audit->serials, audit->serial_count, sizeof serial, serial_compare))
            continue;
        status = streams_are_garbage(audit->transaction, serial);
        TRY(status);
        if (status == ONCECACHE_MISS)
            MEND(audit, streams_abandon(audit->transaction, serial));
    }
    return status;
}

static Status totals_audit(Audit *audit, Slice key) {
    Namespace space = {{0}};
    Totals totals, due;

    if (key.size >= NAMESPACE_SIZE || memchr(key.data, 0, key.size)) {
        MEND(audit, table_delete_found(audit->transaction, TABLE_TOTALS, key));
        return ONCECACHE_OK;
    }
    memcpy(space.name, key.data, key.size);
    TRY(totals_count(audit->transaction, &space, &due));
    TRY(totals_get(audit->transaction, &space, &totals));
    due.floor = totals.floor;
    if (memcmp(&totals, &due, sizeof due) != 0)
        MEND(audit, totals_put(audit->transaction, &space, &due));
    return ONCECACHE_OK;
}

/* Eviction finds a namespace by its totals. totals_audit() then fills them in. */
static Status namespace_audit(Audit *audit, Slice key) {
    Address address;
    Totals totals;

    if (!address_from_key(&address, key))
        return ONCECACHE_OK;
    TRY(totals_get(audit->transaction, &address.space, &totals));
    if (totals.entries == 0)
        MEND(audit, totals_put(audit->transaction, &address.space, &(Totals){.entries = 1}));
    return ONCECACHE_OK;
}

static Status audit_run(Audit *audit) {
    TRY(table_audit(audit, TABLE_ENTRIES, record_audit));
    TRY(table_audit(audit, TABLE_LEDGER, orphan_line_audit));
    TRY(table_audit(audit, TABLE_LEDGER, namespace_audit));
    TRY(table_audit(audit, TABLE_TOTALS, totals_audit));
    return chunks_audit(audit);
}

Status store_fsck(Batch *batch, bool repair, uint64_t *faults) {
    Audit audit = {.batch = batch, .transaction = &batch->transaction, .repair = repair};
    /* Only looking works on a disk that takes no writes, too. */
    Status status =
        repair ? batch_begin(batch) : transaction_read(audit.transaction, batch->room.database);

    if (status >= 0)
        status = audit_run(&audit);
    if (status >= 0 && repair)
        status = batch_commit(batch);
    transaction_end(audit.transaction);
    free(audit.serials);
    *faults = audit.faults;
    return status < 0 ? status : ONCECACHE_OK;
}
