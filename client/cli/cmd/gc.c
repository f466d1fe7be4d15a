/* oncecache gc, compact and namespaces: the store as a whole. */
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "base/quantity.h"
#include "base/text.h"
#include "client/cli/format/format.h"
#include "client/cli/format/json.h"
#include "client/cli/query.h"
#include "client/common/autostart.h"
#include "client/common/command.h"
#include "client/common/terminal.h"

enum {
    MAX_SIZE,
    YES
};

/* Compacting copies all that is in use, so gc does it only if 1/4 of the file is unused. */
#define WORTH_COMPACTING 4
#define PRIVATE_PREFIX "uid:"
#define ROW_FORMAT "%-20s %-12s %9s %10s %10s %10s\n"

static Status store_connect(oncecache_client *client) {
    daemon_restart_if_idle(client);
    TRY(oncecache_client_set_namespace(client, NULL));
    return admin_connect(client);
}

static Status store_compact(oncecache_client *client, uint64_t *bytes_before,
                            uint64_t *bytes_after) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Compact request = PB__COMPACT__INIT;

    client_disconnect(client);
    TRY(store_connect(client));
    progress_wait("compacting the store");
    TRY(query_always(client, REQUEST(COMPACT, compact, &request), PB__REPLY__BODY_COMPACTED,
                     &reply));
    progress_erase();
    *bytes_before = frame_reply(&reply)->compacted->bytes_before;
    *bytes_after = frame_reply(&reply)->compacted->bytes_after;
    return ONCECACHE_OK;
}

static json_t *json_from_compaction(uint64_t before, uint64_t after) {
    return json_pack("{so so}", "bytes_before", json_from_count(before), "bytes_after",
                     json_from_count(after));
}

static int compact(Invocation *invocation) {
    uint64_t before, after;

    TRY(store_compact(invocation->client, &before, &after));
    if (invocation->json)
        return json_print_whole(json_from_compaction(before, after));
    printf("the store took %s, and now takes %s\n", size_readable(before).text,
           size_readable(after).text);
    return EXIT_DONE;
}

/* OK, or DECLINED if the user would rather not. */
static Status collect_prepare(const Invocation *invocation, Pb__Collect *collect) {
    AUTO(frame_clear) Frame reply = {0};
    const char *size = option_value(invocation, MAX_SIZE);

    collect->shrink = size != NULL;
    TRY(option_size(invocation, MAX_SIZE, &collect->max_size));
    if (size && !size[strspn(size, "0123456789.")] && collect->max_size > 0 &&
        collect->max_size < MIB)
        return error_set(ONCECACHE_E_INVALID, "--max-size: '%s' needs a unit, such as %sG", size,
                         size);
    if (!size || option_value(invocation, YES))
        return ONCECACHE_OK;
    TRY(query_counters(invocation->client, false, &reply));

    uint64_t stored = counters_get(frame_reply(&reply)->counters, COUNTER_STORED_BYTES);
    return stored <= collect->max_size
               ? ONCECACHE_OK
               : confirm("evict %s of %s", size_readable(stored - collect->max_size).text,
                         size_readable(stored).text);
}

/* The daemon reports no file size to a user who may not compact, so then this does nothing. */
static Status store_compact_if_useful(oncecache_client *client, uint64_t *before, uint64_t *after) {
    AUTO(frame_clear) Frame reply = {0};

    admin_connect_if_allowed(client);
    TRY(query_statistics(client, false, false, &reply));

    const Pb__Statistics *statistics = frame_reply(&reply)->statistics;
    uint64_t file = *before = *after = statistics->store_file_bytes;
    if (file - MIN(file, statistics->store_used_bytes) < MAX(file / WORTH_COMPACTING, MIB))
        return ONCECACHE_OK;
    return store_compact(client, before, after);
}

static int gc(Invocation *invocation) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Collect collect = PB__COLLECT__INIT;
    uint64_t before, after;

    Status status = collect_prepare(invocation, &collect);
    if (status != ONCECACHE_OK)
        return status < 0 ? status : EXIT_MISS;
    progress_wait("collecting");
    TRY(query_always(invocation->client, REQUEST(COLLECT, collect, &collect),
                     PB__REPLY__BODY_COLLECTED, &reply));
    TRY(store_compact_if_useful(invocation->client, &before, &after));
    progress_erase();

    const Pb__Collected *collected = frame_reply(&reply)->collected;
    if (invocation->json)
        return json_print_whole(
            json_merged(json_pack("{so so}", "entries", json_from_count(collected->entries),
                                  "stored_bytes", json_from_count(collected->stored_bytes)),
                        json_from_compaction(before, after)));
    printf("evicted %s (%s)", entries_readable(collected->entries).text,
           size_readable(collected->stored_bytes).text);
    if (after > 0)
        printf(", and gave %s back to the disk; the store takes %s",
               size_readable(before - MIN(before, after)).text, size_readable(after).text);
    putchar('\n');
    return EXIT_DONE;
}

const Command gc_command = {
    .name = "gc",
    .operands = "",
    .summary = "Apply the limits now, and give unused space back",
    .details = "Evicts entries that are past store.max_age or over a quota, without waiting for\n"
               "the daemon to do so. --max-size also shrinks the namespace: first attachments,\n"
               "then the entries that save the least compile time for their size. Pinned\n"
               "entries stay. If a quarter of the store's file is then unused, and you may run\n"
               "`compact`, the file is compacted.",
    .example = "sudo oncecache gc\noncecache gc --max-size 5G",
    .options =
        {
            [MAX_SIZE] = {"max-size", 0, OPTION_VALUE, "SIZE", "shrink the namespace to this"},
            [YES] = {"yes", 'y', OPTION_FLAG, NULL, "do not ask for confirmation"},
        },
    .prints_data = true,
    .administers = true,
    .run = gc,
};

const Command compact_command = {
    .name = "compact",
    .operands = "",
    .summary = "Give the store's unused space back to the disk",
    .details = "Writes a copy of the store, so the disk needs room for that copy. Meanwhile\n"
               "hits continue, and new entries are served from memory. Only administrators and\n"
               "the daemon's own user may run it.",
    .example = "sudo oncecache compact",
    .prints_data = true,
    .run = compact,
};

static Status overview_print_json(const Pb__Overview *overview) {
    AUTO(json_decref) json_t *list = json_array();

    for (size_t i = 0; i < overview->n_namespaces; i++) {
        const Pb__Namespace *item = overview->namespaces[i];
        json_t *object = json_pack("{ss so so so so}", "name", item->name, "entries",
                                   json_from_count(item->entries), "stored_bytes",
                                   json_from_count(item->stored_bytes), "pinned_bytes",
                                   json_from_count(item->pinned_bytes), "max_size",
                                   item->max_size ? json_from_count(item->max_size) : json_null());
        if (json_array_append_new(list, object) < 0)
            return error_no_memory();
    }
    return json_print_whole(
        json_pack("{so so so so}", "file_bytes", json_from_count(overview->file_bytes),
                  "used_bytes", json_from_count(overview->used_bytes), "max_size",
                  json_from_count(overview->max_size), "namespaces", take(list)));
}

static void namespace_print(const Pb__Namespace *item) {
    bool private = strncmp(item->name, PRIVATE_PREFIX, strlen(PRIVATE_PREFIX)) == 0;
    const struct passwd *user =
        private ? getpwuid((uid_t)strtoul(item->name + strlen(PRIVATE_PREFIX), NULL, 10)) : NULL;
    char entries[24], owner[64];

    snprintf(entries, sizeof entries, "%" PRIu64, item->entries);
    text_copy_clean(owner, sizeof owner, user ? user->pw_name : private ? "-" : "(shared)");
    printf(ROW_FORMAT, item->name, owner, entries, size_readable(item->stored_bytes).text,
           size_readable(item->pinned_bytes).text,
           item->max_size ? size_readable(item->max_size).text : "-");
}

static int namespaces(Invocation *invocation) {
    AUTO(frame_clear) Frame reply = {0};

    TRY(store_connect(invocation->client));
    TRY(admin_overview(invocation->client, &reply));

    const Pb__Overview *overview = frame_reply(&reply)->overview;
    if (invocation->json)
        return overview_print_json(overview);
    styled_print(STYLE_BOLD, ROW_FORMAT, "NAMESPACE", "USER", "ENTRIES", "STORED", "PINNED",
                 "QUOTA");
    for (size_t i = 0; i < overview->n_namespaces; i++)
        namespace_print(overview->namespaces[i]);
    printf("\nThe store takes %s of at most %s, and %s of that is in use.\n",
           size_readable(overview->file_bytes).text, size_readable(overview->max_size).text,
           size_readable(overview->used_bytes).text);
    return EXIT_DONE;
}

const Command namespaces_command = {
    .name = "namespaces",
    .operands = "",
    .summary = "Show how much of the store each namespace uses",
    .details = "For administrators, who can then give other commands --namespace.",
    .example = "sudo oncecache namespaces",
    .prints_data = true,
    .run = namespaces,
};
