/* oncecache export: entries into an archive. */
#include <string.h>

#include "client/cli/archive/writer.h"
#include "client/cli/format/format.h"
#include "client/cli/format/json.h"
#include "client/cli/query.h"
#include "client/cli/selection.h"

enum {
    NO_ATTACHMENTS = SELECT_COUNT
};

static Status entry_export(void *writer, const Pb__Listed *listed) {
    Status status = archive_writer_add(writer, listed->entry);

    if (status == ONCECACHE_MISS)
        say("leaving out %s, which has just gone",
            digest_readable(listed->entry->key->digest).text);
    return status;
}

static int export(Invocation *invocation) {
    AUTO(archive_writer_clear)
    ArchiveWriter writer = {
        .client = invocation->client,
        .attachments = !option_value(invocation, NO_ATTACHMENTS),
        .path = invocation->operands[0],
    };
    bool piped = strcmp(writer.path, "-") == 0 || strcmp(writer.path, "/dev/stdout") == 0;
    Selection selection;

    if (piped && invocation->json)
        return error_set(ONCECACHE_E_INVALID,
                         "--json needs standard output; give the archive a file");
    if (strlen(writer.path) >= 8 && query_check_prefix(writer.path) >= 0)
        return error_set(ONCECACHE_E_INVALID,
                         "FILE comes first, and %s looks like a key; for a file, put ./ in front",
                         writer.path);
    TRY(selection_parse(invocation, invocation->operands + 1, &selection));
    selection.doing = "exporting";
    TRY(archive_writer_open(&writer));
    TRY(selection_visit(&selection, entry_export, &writer));
    /* An image built from an incomplete archive would start cold, and nobody would know why. */
    if ((selection.keys && selection.missed) || writer.entries == 0) {
        say("not writing the archive, as %s", selection.missed    ? "an entry is missing"
                                              : selection.filters ? "no entry matches"
                                                                  : "the namespace has no entries");
        return EXIT_MISS;
    }
    TRY(archive_writer_finish(&writer));
    if (invocation->json)
        TRY(json_print_whole(json_pack("{so so}", "entries", json_from_count(writer.entries),
                                       "bytes", json_from_count(writer.bytes))));
    else
        fprintf(piped ? stderr : stdout, "exported %s (%s before compression)\n",
                entries_readable(writer.entries).text, size_readable(writer.bytes).text);
    return EXIT_DONE;
}

const Command export_command = {
    .name = "export",
    .operands = "FILE [KEY]...",
    .operand_count = OPERANDS_REPEAT,
    .summary = "Write entries to a tar.zst archive",
    .details = "All entries, or those that keys or filters choose. A FILE of - is standard\n"
               "output. `oncecache run --export FILE` writes just what one job used.",
    .example = "oncecache export cache.tar.zst\n"
               "oncecache export --compiler nvcc --no-attachments kernels.tar.zst\n"
               "oncecache export - | ssh other-host oncecache import -",
    .options =
        {
            SELECTION_OPTIONS,
            [NO_ATTACHMENTS] = {"no-attachments", 0, OPTION_FLAG, NULL, "leave out dumps and IRs"},
        },
    .prints_data = true,
    .administers = true,
    .run = export,
};
