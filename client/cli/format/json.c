#include "client/cli/format/json.h"

#include "base/text.h"
#include "proto/digest.h"

json_t *json_from_count(uint64_t count) {
    return json_integer((json_int_t)MIN(count, INT64_MAX));
}

json_t *json_from_digest(ProtobufCBinaryData bytes) {
    char hex[DIGEST_HEX_SIZE];

    if (bytes.len == 0)
        return json_null();
    return json_string(hex_encode(hex, bytes.data, MIN(bytes.len, DIGEST_SIZE)));
}

json_t *json_from_listed(const Pb__Listed *listed) {
    const Pb__Entry *entry = listed->entry;

    /* clang-format off */
    return json_pack("{so ss ss so so so sb sb so so so so so so so so ss? so}",
                     "key", json_from_digest(entry->key->digest),
                     "name", entry->key->name,
                     "compiler", key_field_text(entry->key, "compiler"),
                     "id", json_from_digest(entry->id),
                     "size", json_from_count(parts_size(PARTS_OF(entry))),
                     "stored_bytes", json_from_count(listed->stored_bytes),
                     "on_disk", listed->on_disk,
                     "pinned", listed->pinned,
                     "compile_ns", json_from_count(entry->compile_ns),
                     "published_ms", json_from_count(entry->published_ms),
                     "uid", json_from_count(entry->uid),
                     "pid", json_from_count(entry->pid),
                     "hits", json_from_count(listed->hits),
                     "last_hit_ms", listed->hits ? json_from_count(listed->last_hit_ms) : json_null(),
                     "attachment_count", json_from_count(entry->attachment_count),
                     "fleet_attachments", json_from_count(entry->fleet_attachments),
                     "host", *entry->host ? entry->host : NULL,
                     "arrived_ms", entry->arrived_ms ? json_from_count(entry->arrived_ms) : json_null());
    /* clang-format on */
}

json_t *json_from_parts(Parts parts) {
    AUTO(json_decref) json_t *list = json_array();

    for (size_t i = 0; i < parts.count; i++) {
        const Pb__Part *part = parts.items[i];
        json_t *item =
            json_pack("{ss so so sb ss}", "name", part->name, "size", json_from_count(part->size),
                      "sha256", json_from_digest(part->sha256), "executable", part->executable,
                      "state", part_state(part));
        if (json_array_append_new(list, item) < 0)
            return NULL;
    }
    return take(list);
}

json_t *json_from_fields(const Pb__Key *key) {
    AUTO(json_decref) json_t *list = json_array();

    for (size_t i = 0; i < key->n_fields; i++) {
        const Pb__Field *field = key->fields[i];
        json_t *item = json_pack("{ss so ss}", "name", field->name, "sha256",
                                 json_from_digest(field->sha256), "text", field->text);
        if (json_array_append_new(list, item) < 0)
            return NULL;
    }
    return take(list);
}

Status json_print_whole(json_t *value) {
    AUTO(json_decref) json_t *owned = value;

    if (!owned)
        return error_set(ONCECACHE_E_SYSTEM, "cannot build the JSON");
    if (json_dumpf(owned, stdout, JSON_INDENT(2)) < 0)
        return error_from_errno("cannot write the output");
    putchar('\n');
    return ONCECACHE_OK;
}

json_t *json_merged(json_t *object, json_t *more) {
    AUTO(json_decref) json_t *merged = object;
    AUTO(json_decref) json_t *added = more;

    return json_object_update(merged, added) < 0 ? NULL : take(merged);
}
