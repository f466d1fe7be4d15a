#include "daemon/store/eviction.h"

#include <assert.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/quantity.h"
#include "daemon/runtime/allocate.h"
#include "daemon/store/format/records.h"
#include "daemon/store/format/streams.h"

/* A transaction holds its dirty pages in memory. */
#define BATCH_SIZE_MAX (16 * MIB)
/* LMDB lists the pages that a transaction frees in one value, which should fit in one page. */
#define CHUNKS_PER_STEP 400
#define PAGES_PER_CHANGE 8
#define VICTIMS_PER_STEP 64
#define ROWS_PER_SWEEP_STEP 4096
#define AUTO_MIN_FREE_MAX (2 * GIB)

typedef struct Occupancy {
    uint64_t live;  /* bytes in the tables' pages */
    uint64_t limit; /* the most that `live` may be */
    uint64_t min_free;
    DiskUse disk;
    bool disk_crowded; /* other files have filled the disk, and evicting would not help */
} Occupancy;

static size_t page_size(const Evictor *evictor) {
    return database_page_size(evictor->database);
}

uint64_t eviction_change_size(const Evictor *evictor) {
    return PAGES_PER_CHANGE * page_size(evictor);
}

static uint64_t batch_size_for(const Evictor *evictor, uint64_t capacity) {
    return MIN(MAX(capacity / 64, eviction_change_size(evictor)), BATCH_SIZE_MAX);
}

/* LMDB never overwrites, so a file also holds the last few transactions' old pages. */
static uint64_t limit_for(const Evictor *evictor, uint64_t capacity) {
    uint64_t reserve = MAX(capacity / 8, 4 * batch_size_for(evictor, capacity) +
                                             16 * eviction_change_size(evictor));
    return capacity - MIN(capacity, reserve);
}

uint64_t eviction_min_free(const Settings *settings, const DiskUse *disk) {
    return settings->store_min_free == SIZE_AUTO ? MIN(disk->total / 20, AUTO_MIN_FREE_MAX)
                                                 : settings->store_min_free;
}

static Status occupancy_read(const Evictor *evictor, Occupancy *occupancy) {
    const Settings *settings = &evictor->settings;
    const DiskUse *disk = &occupancy->disk;

    TRY(database_measure(evictor->database, &occupancy->disk, &occupancy->live));
    occupancy->min_free = eviction_min_free(settings, disk);
    uint64_t reach = disk->file + disk->free - MIN(disk->free, occupancy->min_free);
    occupancy->limit = limit_for(evictor, MIN(settings->store_max_size, reach));
    occupancy->disk_crowded = reach < settings->store_max_size &&
                              disk->free < occupancy->min_free / 2 + 128 * page_size(evictor);
    return ONCECACHE_OK;
}

void eviction_configure(Evictor *evictor, const Settings *settings) {
    evictor->settings = *settings;
    evictor->may_shrink = true;
    database_set_max_size(evictor->database, settings->store_max_size);
}

uint64_t eviction_batch_size(const Evictor *evictor) {
    return batch_size_for(evictor, evictor->settings.store_max_size);
}

static bool occupancy_is_disk_bound(const Evictor *evictor, const Occupancy *occupancy) {
    return occupancy->limit < limit_for(evictor, evictor->settings.store_max_size);
}

/* The most that the daemon can write, whatever the store may hold. */
static uint64_t mapped_limit(const Evictor *evictor) {
    return limit_for(evictor, database_map_limit(evictor->database));
}

static Status error_no_space(const Evictor *evictor, const Occupancy *occupancy) {
    if (mapped_limit(evictor) < occupancy->limit)
        return error_set(
            STATUS_NO_ROOM,
            "the daemon's address-space limit (ulimit -v) keeps the store from growing "
            "past %s; lift it, or set store.max_size below that to evict old entries",
            size_readable(database_map_limit(evictor->database)).text);
    if (occupancy_is_disk_bound(evictor, occupancy))
        return error_set(
            STATUS_NO_ROOM,
            "no space left: the store's disk has %s free, and store.min_free reserves %s",
            size_readable(occupancy->disk.free).text, size_readable(occupancy->min_free).text);
    return error_set(STATUS_NO_ROOM,
                     "the store is full of entries that cannot be evicted; unpin some, or raise "
                     "store.max_size from %s",
                     size_readable(evictor->settings.store_max_size).text);
}

Status eviction_check_entry(const Evictor *evictor, Transaction *transaction,
                            const Namespace *space, uint64_t required, uint64_t attached) {
    uint64_t size = ENTRY_FOOTPRINT + stream_footprint(required, page_size(evictor)) +
                    stream_footprint(attached, page_size(evictor));
    uint64_t quota = settings_quota(&evictor->settings, space->name);
    /* Pinned entries may take the other quarter. */
    uint64_t most = limit_for(evictor, evictor->settings.store_max_size) / 4 * 3;
    Totals all;
    Occupancy occupancy;

    if (quota && size > quota)
        return error_set(ONCECACHE_E_LIMIT, "%s is more than the namespace's quota of %s",
                         size_readable(size).text, size_readable(quota).text);
    if (size > most)
        return error_set(ONCECACHE_E_LIMIT,
                         "%s is more than one entry may take, which is %s as store.max_size is %s",
                         size_readable(size).text, size_readable(most).text,
                         size_readable(evictor->settings.store_max_size).text);
    if (size <= eviction_change_size(evictor))
        return ONCECACHE_OK;
    TRY(occupancy_read(evictor, &occupancy));
    TRY(totals_sum(transaction, &all));

    uint64_t staying =
        attached > 0 ? all.stored_bytes - all.unpinned_attached_bytes : all.pinned_bytes;
    return staying + size + eviction_change_size(evictor) > occupancy.limit
               ? error_no_space(evictor, &occupancy)
               : ONCECACHE_OK;
}

/* ---- Steps ---- */

/* One transaction of eviction, expiry or garbage collection. */
typedef struct EvictionStep {
    Evictor *evictor;
    Transaction transaction;
    Eviction *evictions;

    const Namespace *space; /* of the victims, or NULL for any */
    VictimKind victims;
    uint64_t excess;
    Counter cause;
} EvictionStep;

typedef Status EvictionStepWork(EvictionStep *step);

static Status step_try(EvictionStep *step, EvictionStepWork *work) {
    Status status = transaction_write(&step->transaction, step->evictor->database);

    if (status >= 0)
        status = work(step);
    if (status == ONCECACHE_OK)
        status = transaction_commit(&step->transaction);
    transaction_end(&step->transaction);

    for (Eviction *eviction; (eviction = step->evictions);) {
        step->evictions = eviction->next;
        if (status == ONCECACHE_OK)
            LL_PREPEND(step->evictor->evictions, eviction);
        else
            free(eviction);
    }
    return status;
}

/* Deleting needs free pages too, so after MAP_FULL this grows the map, even past the limit. */
static Status step_run(EvictionStep step, EvictionStepWork *work) {
    Status status = step_try(&step, work);

    if (status != STATUS_MAP_FULL)
        return status;
    database_grow_map(step.evictor->database, true);
    step.evictor->may_shrink = true;
    return step_try(&step, work);
}

static void step_record_eviction(EvictionStep *step, const Address *address, Counter event) {
    Eviction *eviction = NEW(Eviction);

    *eviction = (Eviction){*address, event};
    LL_PREPEND(step->evictions, eviction);
}

static size_t victims_per_step(const Evictor *evictor) {
    return MIN(eviction_batch_size(evictor) / eviction_change_size(evictor), VICTIMS_PER_STEP);
}

static Status collect_work(EvictionStep *step) {
    size_t batch_pages = eviction_batch_size(step->evictor) / page_size(step->evictor);

    return streams_collect(&step->transaction, step->evictor->busy_serial,
                           MIN(4 * batch_pages, CHUNKS_PER_STEP));
}

static Status collect_step(Evictor *evictor) {
    return step_run((EvictionStep){.evictor = evictor}, collect_work);
}

/* Adds the freed bytes to `*freed`. An index row that matches no entry is only deleted. */
static Status victim_evict(EvictionStep *step, const EvictionKey *victim, uint64_t *freed) {
    Transaction *transaction = &step->transaction;
    UsageRow row;

    Status status = usage_get(transaction, &victim->address, &row);
    TRY(status);
    if (status == ONCECACHE_MISS || !eviction_key_matches(victim, &row))
        return eviction_index_delete(transaction, victim);
    if (victim->kind == VICTIM_ATTACHMENTS) {
        *freed += row.attached_bytes;
        step_record_eviction(step, &victim->address, COUNTER_ATTACHMENT_EVICTIONS);
        return record_drop_attachments(transaction, &victim->address);
    }
    *freed += usage_bytes(&row);
    step_record_eviction(step, &victim->address, step->cause);
    TRY(gdsf_clock_raise(transaction, step->space, victim->priority));
    return record_delete(transaction, &victim->address);
}

static Status evict_work(EvictionStep *step) {
    uint64_t freed = 0;
    size_t count = 0;
    EvictionKey victim;

    for (; count < victims_per_step(step->evictor) && freed < step->excess; count++) {
        Status status = eviction_index_lowest(&step->transaction, step->space,
                                              step->evictor->protected_from, &victim);
        TRY(status);
        if (status == ONCECACHE_MISS || victim.kind > step->victims)
            break;
        TRY(victim_evict(step, &victim, &freed));
    }
    return count > 0 ? ONCECACHE_OK : ONCECACHE_MISS;
}

/* Evicts towards `excess` bytes from `space`, or from any namespace if that is NULL. OK or MISS. */
static Status evict_step(Evictor *evictor, const Namespace *space, VictimKind victims,
                         uint64_t excess, Counter cause) {
    EvictionStep step = {
        .evictor = evictor, .space = space, .victims = victims, .excess = excess, .cause = cause};
    return excess > 0 ? step_run(step, evict_work) : ONCECACHE_MISS;
}

static Status sweep_work(EvictionStep *step) {
    Evictor *evictor = step->evictor;
    uint64_t now = calendar_ms(), max_age = evictor->settings.store_max_age_ms;
    size_t expired = 0;
    Address address;
    UsageRow row;

    for (size_t i = 0; i < ROWS_PER_SWEEP_STEP && expired < victims_per_step(evictor); i++) {
        Status status = table_next(&step->transaction, TABLE_USAGE, &evictor->sweep, &(Slice){0});
        if (status != ONCECACHE_OK || max_age == 0) {
            evictor->sweeping = false;
            evictor->sweep = (Position){0};
            return status < 0 ? status : ONCECACHE_OK;
        }
        if (!address_from_key(&address, position_key(&evictor->sweep)))
            continue;
        TRY(usage_get(&step->transaction, &address, &row));
        if (row.pinned || time_after(row.used_ms, max_age) > now)
            continue;
        TRY(record_delete(&step->transaction, &address));
        step_record_eviction(step, &address, COUNTER_EXPIRED);
        expired++;
    }
    return ONCECACHE_OK;
}

/* ---- What the writer asks for ---- */

Status eviction_reserve(Evictor *evictor, VictimKind victims, uint64_t need, uint64_t *allowance) {
    Status status = ONCECACHE_OK;
    uint64_t batch, limit;
    Occupancy occupancy;

    for (;;) {
        TRY(occupancy_read(evictor, &occupancy));
        limit = MIN(occupancy.limit, mapped_limit(evictor));
        batch = MAX(MIN(eviction_batch_size(evictor), limit / 16), need);
        if (occupancy.live + batch <= limit || status == ONCECACHE_MISS)
            break;
        status = collect_step(evictor);
        if (status == ONCECACHE_MISS && !occupancy.disk_crowded && limit == occupancy.limit)
            status =
                evict_step(evictor, NULL, victims, occupancy.live + batch - limit,
                           occupancy_is_disk_bound(evictor, &occupancy) ? COUNTER_EVICTIONS_DISK
                                                                        : COUNTER_EVICTIONS);
        TRY(status);
    }
    *allowance = MIN(batch, limit - MIN(limit, occupancy.live));
    return *allowance < need ? error_no_space(evictor, &occupancy) : ONCECACHE_OK;
}

/* Gives how far `*space` is over its quota. With `advance`, first moves to the next namespace. */
static Status quota_next(Evictor *evictor, Namespace *space, bool advance, uint64_t *excess) {
    AUTO(transaction_end) Transaction transaction = {0};
    Totals totals;

    TRY(transaction_read(&transaction, evictor->database));
    Status status = advance ? totals_next(&transaction, space, &totals)
                            : totals_get(&transaction, space, &totals);
    uint64_t quota = settings_quota(&evictor->settings, space->name);
    *excess =
        status == ONCECACHE_OK && quota ? totals.stored_bytes - MIN(totals.stored_bytes, quota) : 0;
    return status;
}

Status eviction_keep_quotas(Evictor *evictor) {
    Namespace space = {{0}};
    bool evicted = false;
    uint64_t excess;
    Status status;

    if (evictor->settings.store_max_size_per_user == 0 && evictor->settings.shared_count == 0)
        return ONCECACHE_OK;
    while ((status = quota_next(evictor, &space, !evicted, &excess)) == ONCECACHE_OK) {
        status = evict_step(evictor, &space, VICTIM_ENTRY, excess, COUNTER_EVICTIONS_QUOTA);
        TRY(status);
        evicted = status == ONCECACHE_OK;
    }
    return status;
}

Status eviction_collect(Evictor *evictor) {
    Status status;

    do
        status = collect_step(evictor);
    while (status == ONCECACHE_OK);
    return status;
}

Status eviction_gc(Evictor *evictor, const Namespace *space, uint64_t max_size) {
    Status status = ONCECACHE_OK;
    Totals totals;

    evictor->protected_from = UINT64_MAX;
    evictor->sweep = (Position){0};
    for (evictor->sweeping = evictor->settings.store_max_age_ms > 0; evictor->sweeping;)
        TRY(step_run((EvictionStep){.evictor = evictor}, sweep_work));
    TRY(eviction_keep_quotas(evictor));
    while (status == ONCECACHE_OK) {
        TRY(totals_read(evictor->database, space, &totals));
        status = evict_step(evictor, space, VICTIM_ENTRY,
                            totals.stored_bytes - MIN(totals.stored_bytes, max_size),
                            COUNTER_EVICTIONS_GC);
    }
    TRY(status);
    return eviction_collect(evictor);
}

void eviction_on_map_full(Evictor *evictor) {
    uint64_t batch = eviction_batch_size(evictor);

    database_grow_map(evictor->database, false);
    if (database_map_limit(evictor->database) < evictor->settings.store_max_size ||
        evict_step(evictor, NULL, VICTIM_ENTRY, batch, COUNTER_EVICTIONS) >= 0)
        (void)eviction_collect(evictor);
}

Status eviction_compact(Evictor *evictor) {
    Occupancy occupancy;

    TRY(eviction_collect(evictor));
    TRY(occupancy_read(evictor, &occupancy));
    /* store.min_free must not prevent a small copy, since compacting is what frees disk space. */
    uint64_t needed =
        occupancy.live + MIN(occupancy.min_free, occupancy.live) + 64 * page_size(evictor);
    if (occupancy.disk.free < needed)
        return error_set(
            ONCECACHE_E_STORE,
            "the disk lacks room for the copy: with a margin it needs %s, and %s are free",
            size_readable(needed).text, size_readable(occupancy.disk.free).text);
    return database_compact(evictor->database);
}

Status eviction_step(Evictor *evictor) {
    assert(evictor->busy_serial == 0);
    Occupancy occupancy;

    Status status = collect_step(evictor);
    if (status != ONCECACHE_MISS)
        return status;
    if (evictor->sweeping)
        return step_run((EvictionStep){.evictor = evictor}, sweep_work);

    /* Staying below the limit means that a publish seldom has to evict for itself. */
    TRY(occupancy_read(evictor, &occupancy));
    uint64_t high = occupancy.limit - occupancy.limit / 20,
             low = occupancy.limit - occupancy.limit / 10;
    /* Eviction does not shrink the file, so evicting early would not help a disk that is full. */
    evictor->draining = !occupancy_is_disk_bound(evictor, &occupancy) &&
                        occupancy.live > (evictor->draining ? low : high);
    if (evictor->draining && (status = evict_step(evictor, NULL, VICTIM_ENTRY, occupancy.live - low,
                                                  COUNTER_EVICTIONS)) != ONCECACHE_MISS)
        return status;

    bool shrink = evictor->may_shrink && occupancy.disk.file > evictor->settings.store_max_size;
    evictor->may_shrink = false;
    if (!shrink)
        return ONCECACHE_MISS;
    if (occupancy.live > evictor->settings.store_max_size)
        return error_set(STATUS_NO_ROOM, "pinned entries keep the store above store.max_size");
    log_info("compacting the store, which is larger than store.max_size");
    return eviction_compact(evictor);
}

Status eviction_pin(const Evictor *evictor, Transaction *transaction, const Address *address,
                    bool pinned) {
    uint64_t quota = settings_quota(&evictor->settings, address->space.name);
    Totals all, own;
    Occupancy occupancy;
    UsageRow old;

    Status status = usage_get(transaction, address, &old);
    if (status != ONCECACHE_OK || (old.pinned != 0) == pinned)
        return status;
    TRY(occupancy_read(evictor, &occupancy));
    TRY(totals_sum(transaction, &all));
    TRY(totals_get(transaction, &address->space, &own));
    if (pinned && all.pinned_bytes + usage_bytes(&old) > occupancy.limit / 4)
        return error_set(ONCECACHE_E_LIMIT, "pinned entries may take at most %s of the store",
                         size_readable(occupancy.limit / 4).text);
    if (pinned && quota && own.pinned_bytes + usage_bytes(&old) > quota / 2)
        return error_set(ONCECACHE_E_LIMIT,
                         "pinned entries may take at most half of the namespace's %s",
                         size_readable(quota).text);

    UsageRow row = old;
    row.pinned = pinned;
    TRY(usage_update_priority(transaction, &address->space, &row));
    return usage_change(transaction, address, &old, &row);
}
