#include "daemon/store/memory_lru.h"

#include <assert.h>
#include <utlist.h>

#include "base/files.h"

/* An unpacked message is a few times its packed size. */
#define UNPACKED_FACTOR 4
/* The Entry, its Payload struct, and malloc()'s overhead for about a dozen allocations. */
#define ENTRY_OVERHEAD (sizeof(Entry) + 512)
/* Each memfd is also a mapping, and vm.max_map_count is 65,530 by default. */
#define FDS_MAX 16384
/* Even with a small memory.max_size, one burst of publishes must not count as a slow disk. */
#define BACKLOG_MIN (256 * MIB)
/* Only small entries are on the heap, and those are quick to read again. */
#define HEAP_MAX (96 * MIB)

void memory_lru_set_limit(MemoryLru *lru, uint64_t max_size, uint64_t room) {
    /* Most descriptors are left for connections. */
    lru->limit = (Charge){MIN(max_size, room), HEAP_MAX, MIN(descriptor_limit() / 4, FDS_MAX)};
    lru->backlog_max = MIN(MAX(max_size, BACKLOG_MIN), room);
}

static void charge_payload(Charge *charge, const Payload *payload, size_t packed_size) {
    uint64_t heap = UNPACKED_FACTOR * packed_size + (payload->mapped ? 0 : payload->capacity);

    charge->heap += heap;
    charge->bytes += heap + (payload->mapped ? payload->size : 0);
    charge->fds += payload->fd >= 0;
}

static Charge entry_measure(const Entry *entry) {
    Charge charge = {ENTRY_OVERHEAD, ENTRY_OVERHEAD, 0};

    charge_payload(&charge, entry->required, pb__entry__get_packed_size(entry->info));
    if (entry->attached)
        charge_payload(&charge, entry->attached->payload,
                       pb__attach__get_packed_size(entry->attached->list));
    return charge;
}

static bool charge_exceeds(Charge charge, Charge limit) {
    return charge.bytes > limit.bytes || charge.heap > limit.heap || charge.fds > limit.fds;
}

static void charge_add(Charge *total, Charge charge) {
    *total =
        (Charge){total->bytes + charge.bytes, total->heap + charge.heap, total->fds + charge.fds};
}

static void charge_subtract(Charge *total, Charge charge) {
    assert(!charge_exceeds(charge, *total));
    *total =
        (Charge){total->bytes - charge.bytes, total->heap - charge.heap, total->fds - charge.fds};
}

void memory_lru_release(MemoryLru *lru, Entry *entry) {
    if (entry->charge.bytes == 0)
        return;
    charge_subtract(&lru->used, entry->charge);
    if (entry->charged_as_queued)
        charge_subtract(&lru->queued, entry->charge);
    else
        DL_DELETE(lru->droppable, entry);
    entry->charge = (Charge){0};
}

void memory_lru_charge(MemoryLru *lru, Entry *entry) {
    bool queued = entry->durability == QUEUED;
    /* An entry changes its size only when it is written, so a hit need not measure it again. */
    Charge known = entry->charged_as_queued == queued ? entry->charge : (Charge){0};

    memory_lru_release(lru, entry);
    if (!entry->required)
        return;
    entry->charge = known.bytes ? known : entry_measure(entry);
    entry->charged_as_queued = queued;
    charge_add(&lru->used, entry->charge);
    if (queued)
        charge_add(&lru->queued, entry->charge);
    else if (entry->transient || charge_exceeds(entry->charge, lru->limit))
        DL_PREPEND(lru->droppable, entry); /* drop it first, as it cannot stay */
    else
        DL_APPEND(lru->droppable, entry);
}

Entry *memory_lru_victim(const MemoryLru *lru) {
    Entry *first = lru->droppable;
    return first && (first->transient || charge_exceeds(lru->used, lru->limit)) ? first : NULL;
}

bool memory_lru_is_backlogged(const MemoryLru *lru) {
    Charge limit = lru->limit;

    limit.bytes = lru->backlog_max;
    return charge_exceeds(lru->queued, limit);
}

bool memory_lru_reserve(MemoryLru *lru, uint64_t size) {
    if (lru->queued.bytes + lru->reserved + size > lru->backlog_max)
        return false;
    lru->reserved += size;
    return true;
}

void memory_lru_unreserve(MemoryLru *lru, uint64_t size) {
    assert(size <= lru->reserved);
    lru->reserved -= size;
}
