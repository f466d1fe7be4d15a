/* oncecache show: all about one entry. */
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "client/cli/format/format.h"
#include "client/cli/format/json.h"
#include "client/cli/matches.h"
#include "client/cli/selection.h"
#include "client/common/command.h"
#include "client/common/terminal.h"

static void parts_print(const char *title, Parts parts) {
    if (parts.count > 0)
        styled_print(STYLE_BOLD, "\n%s\n", title);
    for (size_t i = 0; i < parts.count; i++) {
        const Pb__Part *part = parts.items[i];
        printf("  %-12s %10s  %s\n",
               part_is_present(part) ? digest_readable(part->sha256).text : part_state(part),
               size_readable(part->size).text, part->name);
    }
}

static void details_print(const Pb__Listed *listed, Parts attachments) {
    const Pb__Entry *entry = listed->entry;
    char hex[DIGEST_HEX_SIZE];

    printf("Key        %s\n", hex_encode(hex, entry->key->digest.data, DIGEST_SIZE));
    printf("Name       %s\n", entry->key->name);
    printf("Id         %s\n", hex_encode(hex, entry->id.data, MIN(entry->id.len, DIGEST_SIZE)));
    printf("Published  %s ago, by pid %u of uid %u%s%s\n", age_readable(entry->published_ms).text,
           entry->pid, entry->uid, *entry->host ? " on " : "", entry->host);
    if (entry->arrived_ms)
        printf("Arrived    %s ago, from the fleet\n", age_readable(entry->arrived_ms).text);
    printf("Compile    %s\n", duration_readable(entry->compile_ns / NS_PER_MS).text);
    printf("Stored     %s%s\n",
           listed->on_disk ? size_readable(listed->stored_bytes).text : "in memory only",
           listed->pinned ? ", pinned" : "");
    printf("Hits       %" PRIu64, listed->hits);
    if (listed->hits > 0)
        printf(", the last %s ago", age_readable(listed->last_hit_ms).text);
    putchar('\n');
    if (entry->key->n_fields > 0)
        styled_print(STYLE_BOLD, "\nFields\n");
    for (size_t i = 0; i < entry->key->n_fields; i++) {
        const Pb__Field *field = entry->key->fields[i];
        printf("  %-12s %-20s %s\n", digest_readable(field->sha256).text, field->name, field->text);
    }
    parts_print("Parts", PARTS_OF(entry));
    parts_print("Attachments", attachments);
    if (entry->fleet_attachments > 0)
        printf("\nIts attachments (%u) are in the fleet; `oncecache dump` downloads them.\n",
               entry->fleet_attachments);
    if (entry_is_marker(entry))
        puts("\nThis is a marker. The graph has an entry for each rank or each kind of host.");
}

static json_t *json_from_details(const Pb__Listed *listed, Parts attachments) {
    json_t *details = json_pack("{so so so}", "fields", json_from_fields(listed->entry->key),
                                "parts", json_from_parts(PARTS_OF(listed->entry)), "attachments",
                                json_from_parts(attachments));
    return json_merged(json_from_listed(listed), details);
}

static int show(Invocation *invocation) {
    AUTO(frame_clear) Frame page = {0};
    AUTO(frame_clear) Frame reply = {0};
    AUTO(vector_clear) Vector matches = {0};
    const Pb__Listed *listed;

    Status status = matches_find(invocation->client, invocation->operands[0], &matches);
    if (status == ONCECACHE_OK)
        status = match_read(invocation->client, matches.items, &page, &listed);
    if (status != ONCECACHE_OK)
        return status < 0 ? status : EXIT_MISS;
    status = query_attachments(invocation->client, listed->entry, &reply);
    TRY(status);
    if (status == ONCECACHE_MISS) {
        say("the entry was removed while it was being read");
        return EXIT_MISS;
    }

    Parts attachments = PARTS_OF(frame_reply(&reply)->attachments);
    if (invocation->json)
        TRY(json_print_whole(json_from_details(listed, attachments)));
    else
        details_print(listed, attachments);
    fflush(stdout);
    if (matches.count > 1)
        say("this is the newest of %zu matches; `oncecache ls --name '%s'` lists them",
            matches.count, invocation->operands[0]);
    return EXIT_DONE;
}

const Command show_command = {
    .name = "show",
    .operands = "KEY|NAME",
    .operand_count = 1,
    .summary = "Show an entry's fields, parts and attachments",
    .details = "The start of KEY is enough, such as the digits in a dump folder's name. NAME may\n"
               "be a pattern. If several entries match, the newest is shown.",
    .example = "oncecache show 3f9a1c07b2e4\noncecache show jit_train_step",
    .prints_data = true,
    .administers = true,
    .run = show,
};
