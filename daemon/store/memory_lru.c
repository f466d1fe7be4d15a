#include "daemon/store/memory_lru.h"

#include <utlist.h>

#include "base/files.h"

/* An unpacked message is a few times its packed size. */
#define UNPACKED_FACTOR 4
/* With its payload's struct, and what malloc() adds to a dozen pieces. */
#define ENTRY_OVERHEAD (sizeof(Entry) + 512)
/* Each memfd is also a mapping, and vm.max_map_count is 65,530 by default. */
#define FDS_MAX 16384
/* However small memory.max_size is, one burst of publishes is not yet a slow disk. */
#define BACKLOG_MIN (256 * MIB)
/* What is on the heap is small, and so is quickly read again. */
#define HEAP_MAX (96 * MIB)

void memory_set_limit(Memory *memory, uint64_t max_size) {

    /* Most descriptors are left for connections. */
    memory->limit = (Charge){max_size, HEAP_MAX, MIN(descriptor_limit() / 4, FDS_MAX)};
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

static void charge_add(Charge *total, Charge charge) {
    *total =
        (Charge){total->bytes + charge.bytes, total->heap + charge.heap, total->fds + charge.fds};
}

static void charge_subtract(Charge *total, Charge charge) {
    *total =
        (Charge){total->bytes - charge.bytes, total->heap - charge.heap, total->fds - charge.fds};
}

static bool charge_exceeds(Charge charge, Charge limit) {
    return charge.bytes > limit.bytes || charge.heap > limit.heap || charge.fds > limit.fds;
}

void memory_release(Memory *memory, Entry *entry) {
    if (entry->charge.bytes == 0)
        return;
    charge_subtract(&memory->used, entry->charge);
    if (entry->charged_as_pinned)
        charge_subtract(&memory->pinned, entry->charge);
    else
        DL_DELETE(memory->droppable, entry);
    entry->charge = (Charge){0};
}

void memory_charge(Memory *memory, Entry *entry) {
    bool pinned = entry->durability == QUEUED;
    /* An entry changes its size only when it is written, so a hit need not measure it again. */
    Charge known = entry->charged_as_pinned == pinned ? entry->charge : (Charge){0};

    memory_release(memory, entry);
    if (!entry->required)
        return;
    entry->charge = known.bytes ? known : entry_measure(entry);
    entry->charged_as_pinned = pinned;
    charge_add(&memory->used, entry->charge);
    if (pinned)
        charge_add(&memory->pinned, entry->charge);
    else if (charge_exceeds(entry->charge, memory->limit))
        DL_PREPEND(memory->droppable, entry); /* or it would push all others out, and then go */
    else
        DL_APPEND(memory->droppable, entry);
}

Entry *memory_excess(const Memory *memory) {
    return charge_exceeds(memory->used, memory->limit) ? memory->droppable : NULL;
}

bool memory_is_backlogged(const Memory *memory) {
    Charge limit = memory->limit;

    limit.bytes = MAX(limit.bytes, BACKLOG_MIN);
    return charge_exceeds(memory->pinned, limit);
}
