#include "client/lib/entry.h"

#include "proto/message.h"

static Status entry_new(Parts parts, uint64_t size, ProtobufCBinaryData id, oncecache_entry **out) {
    if (parts_check_layout(parts, size) < 0)
        return error_set(ONCECACHE_E_PROTOCOL, "malformed reply: %s", error_message());

    oncecache_entry *entry = *out = malloc(sizeof *entry);
    if (!entry)
        return error_no_memory();
    *entry = (oncecache_entry){.parts = parts};
    if (id.len == ONCECACHE_ID_SIZE)
        memcpy(entry->id, id.data, id.len);
    return ONCECACHE_OK;
}

Status entry_from_frame(Frame *frame, Parts parts, ProtobufCBinaryData id,
                        oncecache_entry **entry) {
    TRY(entry_new(parts, frame->payload->size, id, entry));
    (*entry)->message = take(frame->message);
    (*entry)->payload = take(frame->payload);
    return ONCECACHE_OK;
}

Status entry_from_hit(Pb__Hit **from, Payload *payload, uint64_t start, uint64_t size,
                      oncecache_entry **entry) {
    const Pb__Hit *hit = *from;

    if (!hit || !parts_find(PARTS_OF(hit), ONCECACHE_EXECUTABLE))
        return error_set(ONCECACHE_E_PROTOCOL, "the daemon sent a hit without an executable");
    if (start != part_aligned(start) || start > payload->size || size > payload->size - start)
        return error_set(ONCECACHE_E_PROTOCOL, "malformed reply: a hit lies outside its payload");
    TRY(entry_new(PARTS_OF(hit), size, hit->id, entry));
    (*entry)->compile_ns = hit->compile_ns;
    (*entry)->cost_ns = hit->cost_ns;
    (*entry)->cost_cpu_ns = hit->cost_cpu_ns;
    (*entry)->message = take(*from);
    (*entry)->payload = payload_ref(payload);
    (*entry)->start = start;
    return ONCECACHE_HIT;
}

void oncecache_entry_free(oncecache_entry *entry) {
    if (!entry)
        return;
    message_free(entry->message);
    payload_unref(entry->payload);
    free(entry);
}

const void *oncecache_entry_part(const oncecache_entry *entry, const char *name, size_t *size) {
    const Pb__Part *part = entry && name ? parts_find(entry->parts, name) : NULL;
    bool present = part && part_is_present(part);

    if (size)
        *size = present ? part->size : 0;
    return present ? entry->payload->data + entry->start + part->offset : NULL;
}

const char *oncecache_entry_part_name(const oncecache_entry *entry, size_t index) {
    return index < entry->parts.count ? entry->parts.items[index]->name : NULL;
}

const uint8_t *oncecache_entry_id(const oncecache_entry *entry) {
    return entry->id;
}

uint64_t oncecache_entry_compile_ns(const oncecache_entry *entry) {
    return entry->compile_ns;
}

uint64_t oncecache_entry_cost_ns(const oncecache_entry *entry) {
    return entry->cost_ns ? entry->cost_ns : entry->compile_ns;
}

uint64_t oncecache_entry_cost_cpu_ns(const oncecache_entry *entry) {
    return entry->cost_cpu_ns ? entry->cost_cpu_ns : entry->compile_ns;
}
