#include "daemon/store/eviction.h"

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
#define VICTIMS_PER_STEP 64
#define LINES_PER_SWEEP_STEP 4096
#define AUTO_FLOOR_MAX (2 * GIB)

typedef struct Gauge {
    uint64_t live;  /* in the tables' pages */
    uint64_t limit; /* for that */
    uint64_t floor;
    DiskUse disk;
    bool squeezed; /* others have filled the disk: evicting our entries would not give it back */
} Gauge;

static uint64_t batch_size_for(uint64_t capacity) {
    return MIN(MAX(capacity / 64, ENTRY_WRITE_SIZE), BATCH_SIZE_MAX);
}

/* LMDB never overwrites, so a file also holds the last few transactions' old pages. */
static uint64_t limit_for(uint64_t capacity) {
    uint64_t reserve = MAX(capacity / 8, 4 * batch_size_for(capacity) + 16 * ENTRY_WRITE_SIZE);
    return capacity - MIN(capacity, reserve);
}

uint64_t eviction_min_free(const Settings *settings, const DiskUse *disk) {
    return settings->store_min_free == SIZE_AUTO ? MIN(disk->total / 20, AUTO_FLOOR_MAX)
                                                 : settings->store_min_free;
}

static Status gauge_read(const Evictor *room, Gauge *gauge) {
    const Settings *settings = &room->settings;
    const DiskUse *disk = &gauge->disk;

    TRY(database_measure(room->database, &gauge->disk, &gauge->live));
    gauge->floor = eviction_min_free(settings, disk);
    uint64_t reach = disk->file + disk->free - MIN(disk->free, gauge->floor);
    gauge->limit = limit_for(MIN(settings->store_max_size, reach));
    gauge->squeezed = reach < settings->store_max_size && disk->free < gauge->floor / 2 + MIB / 2;
    return ONCECACHE_OK;
}

void eviction_configure(Evictor *room, const Settings *settings) {
    room->settings = *settings;
    room->may_shrink = true;
    database_set_max_size(room->database, settings->store_max_size);
}

uint64_t eviction_batch_size(const Evictor *room) {
    return batch_size_for(room->settings.store_max_size);
}

static bool gauge_is_disk_bound(const Evictor *room, const Gauge *gauge) {
    return gauge->limit < limit_for(room->settings.store_max_size);
}

static Status error_no_room(const Evictor *room, const Gauge *gauge) {
    if (gauge_is_disk_bound(room, gauge))
        return error_set(STATUS_NO_ROOM,
                         "no space left: the store's disk has %s free, and "
                         "store.min_free keeps %s",
                         size_readable(gauge->disk.free).text, size_readable(gauge->floor).text);
    return error_set(STATUS_NO_ROOM,
                     "the store is full of what may not be evicted: "
                     "store.max_size is %s",
                     size_readable(room->settings.store_max_size).text);
}

Status eviction_check_entry(const Evictor *room, Transaction *transaction, const Namespace *space,
                            uint64_t required, uint64_t attached) {
    uint64_t size = ENTRY_FOOTPRINT + stream_footprint(required) + stream_footprint(attached);
    uint64_t quota = settings_quota(&room->settings, space->name);
    /* Pins may take the rest. */
    uint64_t most = limit_for(room->settings.store_max_size) / 4 * 3;
    Totals all;
    Gauge gauge;

    if (quota && size > quota)
        return error_set(ONCECACHE_E_LIMIT, "%s is more than the namespace's quota of %s",
                         size_readable(size).text, size_readable(quota).text);
    if (size > most)
        return error_set(ONCECACHE_E_LIMIT,
                         "%s is more than one entry may take, which is %s as store.max_size is %s",
                         size_readable(size).text, size_readable(most).text,
                         size_readable(room->settings.store_max_size).text);
    if (size <= ENTRY_WRITE_SIZE)
        return ONCECACHE_OK;
    TRY(gauge_read(room, &gauge));
    TRY(totals_sum(transaction, &all));

    uint64_t staying = attached > 0 ? all.stored_bytes - all.loose_bytes : all.pinned_bytes;
    return staying + size + ENTRY_WRITE_SIZE > gauge.limit ? error_no_room(room, &gauge)
                                                           : ONCECACHE_OK;
}

/* ---- Steps ---- */

/* What one transaction of upkeep is to do. */
typedef struct Step {
    Evictor *room;
    Transaction transaction;
    Eviction *evictions;

    const Namespace *space; /* of the victims, or NULL for any */
    RankKind victims;
    uint64_t excess;
    Counter cause;
} Step;

typedef Status StepWork(Step *step);

static Status step_try(Step *step, StepWork *work) {
    Status status = transaction_write(&step->transaction, step->room->database);

    if (status >= 0)
        status = work(step);
    if (status == ONCECACHE_OK)
        status = transaction_commit(&step->transaction);
    transaction_end(&step->transaction);

    for (Eviction *eviction; (eviction = step->evictions);) {
        step->evictions = eviction->next;
        if (status == ONCECACHE_OK)
            LL_PREPEND(step->room->evictions, eviction);
        else
            free(eviction);
    }
    return status;
}

/* Deleting needs free pages too, and must work even when there are none. */
static Status step_run(Step step, StepWork *work) {
    Status status = step_try(&step, work);

    if (status != STATUS_MAP_FULL)
        return status;
    database_stretch(step.room->database, true);
    step.room->may_shrink = true;
    return step_try(&step, work);
}

static void step_note(Step *step, const Address *address, Counter event) {
    Eviction *eviction = NEW(Eviction);

    *eviction = (Eviction){*address, event};
    LL_PREPEND(step->evictions, eviction);
}

static size_t victims_per_step(const Evictor *room) {
    return MIN(eviction_batch_size(room) / ENTRY_WRITE_SIZE, VICTIMS_PER_STEP);
}

static Status collect_work(Step *step) {
    return streams_collect(&step->transaction, step->room->busy_serial,
                           MIN(eviction_batch_size(step->room) / KIB, CHUNKS_PER_STEP));
}

static Status collect_step(Evictor *room) {
    return step_run((Step){.room = room}, collect_work);
}

/* Adds what it frees to `*freed`. */
static Status victim_evict(Step *step, const Rank *rank, uint64_t *freed) {
    Transaction *transaction = &step->transaction;
    Line line;

    Status status = ledger_get(transaction, &rank->address, &line);
    TRY(status);
    if (status == ONCECACHE_MISS || !rank_matches(rank, &line))
        return rank_delete(transaction, rank);
    if (rank->kind == RANK_ATTACHMENTS) {
        *freed += line.attached_bytes;
        step_note(step, &rank->address, COUNTER_ATTACHMENT_EVICTIONS);
        return record_drop_attachments(transaction, &rank->address);
    }
    *freed += line_bytes(&line);
    step_note(step, &rank->address, step->cause);
    TRY(floor_raise(transaction, step->space, rank->worth));
    return record_delete(transaction, &rank->address);
}

static Status evict_work(Step *step) {
    uint64_t freed = 0;
    size_t count = 0;
    Rank rank;

    for (; count < victims_per_step(step->room) && freed < step->excess; count++) {
        Status status = rank_lowest(&step->transaction, step->space, step->room->spared, &rank);
        TRY(status);
        if (status == ONCECACHE_MISS || rank.kind > step->victims)
            break;
        TRY(victim_evict(step, &rank, &freed));
    }
    return count > 0 ? ONCECACHE_OK : ONCECACHE_MISS;
}

static Status evict_step(Evictor *room, RankKind victims, uint64_t excess, Counter cause) {
    return step_run((Step){.room = room, .victims = victims, .excess = excess, .cause = cause},
                    evict_work);
}

static Status shrink_step(Evictor *room, const Namespace *space, uint64_t excess, Counter cause) {
    Step step = {
        .room = room, .space = space, .victims = RANK_ENTRY, .excess = excess, .cause = cause};
    return excess > 0 ? step_run(step, evict_work) : ONCECACHE_MISS;
}

static Status sweep_work(Step *step) {
    Evictor *room = step->room;
    uint64_t now = calendar_ms(), max_age = room->settings.store_max_age_ms;
    size_t expired = 0;
    Address address;
    Line line;

    for (size_t i = 0; i < LINES_PER_SWEEP_STEP && expired < victims_per_step(room); i++) {
        Status status = table_next(&step->transaction, TABLE_LEDGER, &room->sweep, &(Slice){0});
        if (status != ONCECACHE_OK || max_age == 0) {
            room->sweeping = false;
            room->sweep = (Position){0};
            return status < 0 ? status : ONCECACHE_OK;
        }
        if (!address_from_key(&address, position_key(&room->sweep)))
            continue;
        TRY(ledger_get(&step->transaction, &address, &line));
        if (line.pinned || time_after(line.used_ms, max_age) > now)
            continue;
        TRY(record_delete(&step->transaction, &address));
        step_note(step, &address, COUNTER_EXPIRED);
        expired++;
    }
    return ONCECACHE_OK;
}

/* ---- What the writer asks for ---- */

Status eviction_reserve(Evictor *room, RankKind victims, uint64_t need, uint64_t *allowance) {
    Status status = ONCECACHE_OK;
    uint64_t batch;
    Gauge gauge;

    for (;;) {
        TRY(gauge_read(room, &gauge));
        batch = MAX(MIN(eviction_batch_size(room), gauge.limit / 16), need);
        if (gauge.live + batch <= gauge.limit || status == ONCECACHE_MISS)
            break;
        status = collect_step(room);
        if (status == ONCECACHE_MISS && !gauge.squeezed)
            status = evict_step(room, victims, gauge.live + batch - gauge.limit,
                                gauge_is_disk_bound(room, &gauge) ? COUNTER_EVICTIONS_DISK
                                                                  : COUNTER_EVICTIONS);
        TRY(status);
    }
    *allowance = MIN(batch, gauge.limit - MIN(gauge.limit, gauge.live));
    return *allowance < need ? error_no_room(room, &gauge) : ONCECACHE_OK;
}

/* Moves `*space` to the next namespace, and gives by how much it is over its quota. */
static Status quota_next(Evictor *room, Namespace *space, bool advance, uint64_t *excess) {
    AUTO(transaction_end) Transaction transaction = {0};
    Totals totals;

    TRY(transaction_read(&transaction, room->database));
    Status status = advance ? totals_next(&transaction, space, &totals)
                            : totals_get(&transaction, space, &totals);
    uint64_t quota = settings_quota(&room->settings, space->name);
    *excess =
        status == ONCECACHE_OK && quota ? totals.stored_bytes - MIN(totals.stored_bytes, quota) : 0;
    return status;
}

Status eviction_keep_quotas(Evictor *room) {
    Namespace space = {{0}};
    bool evicted = false;
    uint64_t excess;
    Status status;

    if (room->settings.store_max_size_per_user == 0 && room->settings.shared_count == 0)
        return ONCECACHE_OK;
    while ((status = quota_next(room, &space, !evicted, &excess)) == ONCECACHE_OK) {
        status = shrink_step(room, &space, excess, COUNTER_EVICTIONS_QUOTA);
        TRY(status);
        evicted = status == ONCECACHE_OK;
    }
    return status;
}

Status eviction_collect(Evictor *room) {
    Status status;

    do
        status = collect_step(room);
    while (status == ONCECACHE_OK);
    return status;
}

Status eviction_totals(const Evictor *room, const Namespace *space, Totals *totals) {
    AUTO(transaction_end) Transaction transaction = {0};

    TRY(transaction_read(&transaction, room->database));
    return totals_get(&transaction, space, totals);
}

Status eviction_gc(Evictor *room, const Namespace *space, uint64_t max_size) {
    Status status = ONCECACHE_OK;
    Totals totals;

    room->spared = UINT64_MAX;
    room->sweep = (Position){0};
    for (room->sweeping = room->settings.store_max_age_ms > 0; room->sweeping;)
        TRY(step_run((Step){.room = room}, sweep_work));
    TRY(eviction_keep_quotas(room));
    while (status == ONCECACHE_OK) {
        TRY(eviction_totals(room, space, &totals));
        status = shrink_step(room, space, totals.stored_bytes - MIN(totals.stored_bytes, max_size),
                             COUNTER_EVICTIONS_GC);
    }
    TRY(status);
    return eviction_collect(room);
}

void eviction_on_map_full(Evictor *room) {
    database_stretch(room->database, false);
    if (evict_step(room, RANK_ENTRY, eviction_batch_size(room), COUNTER_EVICTIONS) >= 0)
        (void)eviction_collect(room);
}

Status eviction_compact(Evictor *room) {
    Gauge gauge;

    TRY(eviction_collect(room));
    TRY(gauge_read(room, &gauge));
    /* The floor must not stop a small copy, which is what gives a crowded disk its space back. */
    uint64_t needed = gauge.live + MIN(gauge.floor, gauge.live) + MIB / 4;
    if (gauge.disk.free < needed)
        return error_set(
            ONCECACHE_E_STORE,
            "the disk lacks room for the copy: with a margin it needs %s, and %s are free",
            size_readable(needed).text, size_readable(gauge.disk.free).text);
    return database_compact(room->database);
}

Status eviction_step(Evictor *room) {
    Gauge gauge;

    Status status = collect_step(room);
    if (status != ONCECACHE_MISS)
        return status;
    if (room->sweeping)
        return step_run((Step){.room = room}, sweep_work);

    /* Staying below the limit means that a publish seldom has to evict for itself. */
    TRY(gauge_read(room, &gauge));
    uint64_t high = gauge.limit - gauge.limit / 20, low = gauge.limit - gauge.limit / 10;
    /* Where the disk sets the limit, evicting ahead of need would give nothing back to it. */
    room->draining =
        !gauge_is_disk_bound(room, &gauge) && gauge.live > (room->draining ? low : high);
    if (room->draining && (status = evict_step(room, RANK_ENTRY, gauge.live - low,
                                               COUNTER_EVICTIONS)) != ONCECACHE_MISS)
        return status;

    bool shrink = room->may_shrink && gauge.disk.file > room->settings.store_max_size;
    room->may_shrink = false;
    if (!shrink)
        return ONCECACHE_MISS;
    if (gauge.live > room->settings.store_max_size)
        return error_set(STATUS_NO_ROOM, "pinned entries keep it above store.max_size");
    log_info("compacting the store, which is larger than store.max_size");
    return eviction_compact(room);
}

Status eviction_pin(const Evictor *room, Transaction *transaction, const Address *address,
                    bool pinned) {
    uint64_t quota = settings_quota(&room->settings, address->space.name);
    Totals all, own;
    Gauge gauge;
    Line old;

    Status status = ledger_get(transaction, address, &old);
    if (status != ONCECACHE_OK || (old.pinned != 0) == pinned)
        return status;
    TRY(gauge_read(room, &gauge));
    TRY(totals_sum(transaction, &all));
    TRY(totals_get(transaction, &address->space, &own));
    if (pinned && all.pinned_bytes + line_bytes(&old) > gauge.limit / 4)
        return error_set(ONCECACHE_E_LIMIT, "pins may take at most %s of the store",
                         size_readable(gauge.limit / 4).text);
    if (pinned && quota && own.pinned_bytes + line_bytes(&old) > quota / 2)
        return error_set(ONCECACHE_E_LIMIT, "pins may take at most half of the namespace's %s",
                         size_readable(quota).text);

    Line line = old;
    line.pinned = pinned;
    TRY(ledger_appraise(transaction, &address->space, &line));
    return ledger_change(transaction, address, &old, &line);
}
