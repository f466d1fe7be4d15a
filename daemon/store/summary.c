/*
 * The loop notes the catalog's unsaved entries. A thread then reads the totals, and counts each of
 * those entries in place of whatever the disk has at its address, which may be that very entry.
 */
#include "daemon/store/summary.h"

#include <utlist.h>

#include "base/text.h"
#include "daemon/runtime/allocate.h"

typedef struct Unsaved {
    Address address;
    bool exists; /* false for a removal */
    uint64_t bytes;
} Unsaved;

typedef struct SummaryTask {
    Task task;
    Database *database;
    SummaryDone *done;
    void *context;
    StoreSummary summary;
    size_t unsaved_count;
    Unsaved unsaved[];
} SummaryTask;

static SpaceSummary *space_find(const StoreSummary *summary, const Namespace *space) {
    SpaceSummary *spaces = summary->spaces.items;

    for (size_t i = 0; i < summary->spaces.count; i++)
        if (namespace_equal(&spaces[i].space, space))
            return &spaces[i];
    return NULL;
}

static Status summary_add_unsaved(Transaction *transaction, const Unsaved *unsaved,
                                  StoreSummary *summary) {
    const Namespace *space = &unsaved->address.space;
    UsageRow hidden;

    if (!space_find(summary, space))
        TRY(vector_append(&summary->spaces, &(SpaceSummary){*space}, sizeof(SpaceSummary)));
    Status status = usage_get(transaction, &unsaved->address, &hidden);
    TRY(status);

    Totals *totals = &space_find(summary, space)->totals;
    totals->entries -= MIN(totals->entries, status == ONCECACHE_OK);
    totals->stored_bytes -= MIN(totals->stored_bytes, usage_bytes(&hidden));
    totals->entries += unsaved->exists;
    totals->stored_bytes += unsaved->bytes;
    return ONCECACHE_OK;
}

static Status summary_work(Task *task) {
    SummaryTask *read = CONTAINER_OF(task, SummaryTask, task);
    AUTO(transaction_end) Transaction transaction = {0};
    StoreSummary *summary = &read->summary;
    SpaceSummary next = {0};
    Status status;

    TRY(database_measure(read->database, &summary->disk, &summary->used_bytes));
    TRY(transaction_read(&transaction, read->database));
    while ((status = totals_next(&transaction, &next.space, &next.totals)) == ONCECACHE_OK)
        if (text_is_clean(next.space.name))
            TRY(vector_append(&summary->spaces, &next, sizeof next));
    TRY(status);
    for (size_t i = 0; i < read->unsaved_count; i++)
        TRY(summary_add_unsaved(&transaction, &read->unsaved[i], summary));
    return ONCECACHE_OK;
}

static void summary_done(Task *task, Status status) {
    AUTO(free) SummaryTask *read = CONTAINER_OF(task, SummaryTask, task);

    read->done(read->context, status, &read->summary);
    free(read->summary.spaces.items);
}

void summary_start(Catalog *catalog, SummaryDone *done, void *context) {
    const Entry *entry;
    size_t count;

    DL_COUNT2(catalog->unsaved, entry, count, unsaved_next);
    SummaryTask *read = allocate(1, sizeof *read + count * sizeof *read->unsaved);
    *read = (SummaryTask){.database = catalog->database, .done = done, .context = context};
    DL_FOREACH2 (catalog->unsaved, entry, unsaved_next)
        read->unsaved[read->unsaved_count++] =
            (Unsaved){entry->address, entry->info != NULL, entry_unsaved_bytes(entry)};
    task_start(&read->task, catalog->loop, NULL, 0, summary_work, summary_done);
}

void summary_gauges(const StoreSummary *summary, const Catalog *catalog, const Namespace *space,
                    uint64_t counters[COUNTER_COUNT]) {
    const SpaceSummary *found = space_find(summary, space);
    Totals totals = found ? found->totals : (Totals){0};

    for (const Entry *entry = catalog->entries; entry; entry = entry->hh.next) {
        if (!namespace_equal(&entry->address.space, space))
            continue;
        counters[COUNTER_MEMORY_BYTES] += entry->charge.bytes;
        counters[COUNTER_WRITING] += entry->durability == QUEUED;
    }
    counters[COUNTER_ENTRIES] = totals.entries;
    counters[COUNTER_STORED_BYTES] = totals.stored_bytes;
    counters[COUNTER_PINNED_BYTES] = totals.pinned_bytes;
}
