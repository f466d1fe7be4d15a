#include "client/cli/archive/entry_json.h"

#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "client/cli/archive/archive.h"
#include "client/cli/format/json.h"

#define error_malformed(cause)                                                                     \
    error_set(ONCECACHE_E_INVALID, "its " ARCHIVE_DESCRIPTION " is malformed: %s", cause)

static Status digest_parse(const char *hex, uint8_t digest[DIGEST_SIZE]) {
    if (!hex || hex_decode(digest, DIGEST_SIZE, hex) != 2 * DIGEST_SIZE)
        return error_malformed("a digest is not 64 hex digits");
    return ONCECACHE_OK;
}

static Status key_rebuild(const char *name, const char *hex, json_t *fields, oncecache_key **key) {
    json_error_t error;

    if (json_array_size(fields) == 0)
        return oncecache_key_from_hex(name, hex, key);
    TRY(oncecache_key_new(name, key));
    for (size_t i = 0; i < json_array_size(fields); i++) {
        const char *field, *sha256, *text;
        uint8_t digest[DIGEST_SIZE];
        if (json_unpack_ex(json_array_get(fields, i), &error, 0, "{ss ss ss}", "name", &field,
                           "sha256", &sha256, "text", &text) < 0)
            return error_malformed(error.text);
        TRY(digest_parse(sha256, digest));
        TRY(key_add_digested(*key, field, digest, text));
    }
    TRY(oncecache_key_finish(*key));
    if (strcasecmp((*key)->hex, hex) != 0)
        return error_set(ONCECACHE_E_INVALID, "its key is not the hash of its fields");
    return ONCECACHE_OK;
}

static Status part_check(Pb__Part *part, const Payload *payload, json_t *item) {
    uint8_t described[DIGEST_SIZE], found[DIGEST_SIZE];

    TRY(digest_parse(json_string_value(json_object_get(item, "sha256")), described));
    TRY(digest_of(payload->data + part->offset, part->size, found));
    if (memcmp(described, found, DIGEST_SIZE) != 0)
        return error_set(ONCECACHE_E_INVALID, "'%s' fails its digest", part->name);
    part->executable = json_is_true(json_object_get(item, "executable"));
    return ONCECACHE_OK;
}

/* Checks each part that the archive had, and removes it from `by_name`. The absent ones remain. */
static Status bundle_check(const Bundle *bundle, json_t *by_name) {
    TRY(payload_seal(bundle->payload));
    for (size_t i = 0; i < bundle->parts.count; i++) {
        Pb__Part *part = bundle->parts.items[i];
        json_t *item = json_object_get(by_name, part->name);
        if (!item || !part_is_present(part))
            return error_set(ONCECACHE_E_INVALID, "'%s' does not belong to it", part->name);
        TRY(part_check(part, bundle->payload, item));
        json_object_del(by_name, part->name);
    }
    return ONCECACHE_OK;
}

static Status parts_apply(oncecache_draft *draft, bool required, json_t *list) {
    AUTO(json_decref) json_t *by_name = json_object();
    const char *name;
    json_t *item;

    for (size_t i = 0; i < json_array_size(list); i++) {
        item = json_array_get(list, i);
        if (json_object_set(by_name, json_string_value(json_object_get(item, "name")), item) < 0)
            return error_malformed("a part has no name");
    }
    TRY(bundle_check(required ? &draft->required : &draft->attached, by_name));
    json_object_foreach(by_name, name, item) {
        const char *state = json_string_value(json_object_get(item, "state"));
        if (required || !state || strcmp(state, "present") == 0)
            return error_set(ONCECACHE_E_INVALID, "'%.200s' is missing", name);
        TRY(draft_list_absent(draft, name,
                              (uint64_t)json_integer_value(json_object_get(item, "size"))));
    }
    return ONCECACHE_OK;
}

Status entry_json_apply(const char *text, size_t size, const char *hex, oncecache_draft *draft,
                        oncecache_key **key) {
    json_error_t error;
    AUTO(json_decref) json_t *description = json_loadb(text, size, JSON_REJECT_DUPLICATES, &error);
    json_t *fields, *parts, *attachments;
    const char *described_hex, *name;
    json_int_t compile_ns, cost_ns = 0, cost_cpu_ns = 0;

    if (!description)
        return error_malformed(error.text);
    if (json_integer_value(json_object_get(description, "format")) != ARCHIVE_FORMAT)
        return error_set(ONCECACHE_E_INVALID,
                         "it is not in format %d; a later oncecache may read it", ARCHIVE_FORMAT);
    if (json_unpack_ex(description, &error, 0, "{ss ss sI s?I s?I so so so}", "key", &described_hex,
                       "name", &name, "compile_ns", &compile_ns, "cost_ns", &cost_ns, "cost_cpu_ns",
                       &cost_cpu_ns, "fields", &fields, "parts", &parts, "attachments",
                       &attachments) < 0)
        return error_malformed(error.text);
    TRY(key_rebuild(name, described_hex, fields, key));
    if (strcasecmp(described_hex, hex) != 0)
        return error_set(ONCECACHE_E_INVALID, "its folder has the name of another key");
    TRY(parts_apply(draft, true, parts));
    TRY(parts_apply(draft, false, attachments));
    oncecache_draft_set_compile_ns(draft, (uint64_t)MAX(compile_ns, 0));
    draft->cost_ns = (uint64_t)MAX(cost_ns, 0);
    draft->cost_cpu_ns = (uint64_t)MAX(cost_cpu_ns, 0);
    oncecache_draft_set_summary(draft, json_string_value(json_object_get(description, "summary")));
    draft->imported = true;
    return draft_seal(draft);
}
