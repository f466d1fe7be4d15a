/* oncecache import: entries from an archive. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "client/cli/archive/importer.h"
#include "client/cli/archive/reader.h"
#include "client/cli/format/format.h"
#include "client/cli/format/json.h"
#include "client/common/autostart.h"
#include "client/common/command.h"
#include "client/common/terminal.h"

enum {
    REPLACE,
    DRY_RUN
};

typedef struct Import {
    Importer importer;
    bool dry_run;
    uint64_t input_size; /* 0 for a pipe */
    uint64_t entries_read;
    json_t *failures;
} Import;

static void import_clear_cleanup(Import *import) {
    json_decref(import->failures);
    importer_clear_cleanup(&import->importer);
}

static void on_damage(void *context, const char *key, const char *name, const char *cause) {
    Import *import = context;
    char clean[ERROR_MESSAGE_SIZE];

    text_copy_clean(clean, sizeof clean, cause);
    if (key)
        say("not importing %s%s%s: %s", key, *name ? " " : "", name, clean);
    else
        say("%s", clean);
    json_array_append_new(import->failures,
                          json_pack("{ss? ss ss}", "key", key, "name", name, "cause", clean));
}

static Status on_entry(void *context, const oncecache_key *key, oncecache_draft **draft,
                       uint64_t position) {
    Import *import = context;

    progress_show("importing", position, import->input_size, "%s",
                  entries_readable(import->entries_read++).text);
    if (!import->dry_run)
        return importer_add(&import->importer, key, take(*draft));
    import->importer.imported++;
    import->importer.bytes += draft_size(*draft);
    return ONCECACHE_OK;
}

static Status input_open(const char *path, int *fd, uint64_t *size) {
    struct stat file;

    *fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (*fd < 0 || fstat(*fd, &file) < 0)
        return error_from_errno("cannot open %s", path);
    if (isatty(*fd) || S_ISDIR(file.st_mode))
        return error_set(ONCECACHE_E_INVALID, "%s is a %s; name an archive, or pipe one in", path,
                         S_ISDIR(file.st_mode) ? "folder" : "terminal");
    *size = S_ISREG(file.st_mode) ? (uint64_t)file.st_size : 0;
    return ONCECACHE_OK;
}

static Status import_report(const Import *import, bool json) {
    size_t failures = json_array_size(import->failures);
    const Importer *counts = &import->importer;

    if (json)
        return json_print_whole(json_pack(
            "{sb so so so sO}", "dry_run", import->dry_run, "entries",
            json_from_count(counts->imported), "bytes", json_from_count(counts->bytes),
            "already_there", json_from_count(counts->present), "failures", import->failures));
    printf("%s %s (%s)", import->dry_run ? "checked" : "imported",
           entries_readable(counts->imported).text, size_readable(counts->bytes).text);
    if (counts->present > 0)
        printf("; %s already there", count_readable(counts->present).text);
    if (failures > 0)
        printf("; %zu %s, after which this can be repeated", failures,
               failures == 1 ? "fault" : "faults");
    putchar('\n');
    return ONCECACHE_OK;
}

static int import_run(Invocation *invocation) {
    AUTO(daemon_conn_close) DaemonConn *conn = NULL;
    AUTO(close) int fd = -1;
    const char *path = invocation->operands[0];
    AUTO(import_clear)
    Import import = {
        .importer = {.client = invocation->client,
                     .replace = option_value(invocation, REPLACE) != NULL,
                     .on_refusal = on_damage,
                     .context = &import},
        .dry_run = option_value(invocation, DRY_RUN) != NULL,
        .failures = json_array(),
    };

    TRY(input_open(path, &fd, &import.input_size));
    if (!import.dry_run) {
        oncecache_client *client = invocation->client;
        TRY(client_map_error(client, daemon_connect_or_start(client, &conn)));
        TRY(importer_begin(&import.importer));
    }
    Status status = archive_read_entries(fd, &(ArchiveVisitor){on_entry, on_damage, &import});
    if (status == ONCECACHE_E_INVALID)
        return error_set(ONCECACHE_E_SYSTEM, "%s: %s", path, error_message());
    TRY(status);
    if (!import.dry_run)
        TRY(importer_finish(&import.importer));
    progress_erase();
    TRY(import_report(&import, invocation->json));
    return json_array_size(import.failures) > 0 ? EXIT_MISS : EXIT_DONE;
}

const Command import_command = {
    .name = "import",
    .operands = "FILE",
    .operand_count = 1,
    .summary = "Read entries from an archive",
    .details = "Each entry is checked against its digests first. A damaged one is named and left\n"
               "out, and the exit status is 1. Entries that are there already stay, so an import\n"
               "can be repeated. Like `run`, it starts a daemon of your own if there is none.\n\n"
               "Entries are code that your jobs will run: import only archives that you trust.",
    .example = "oncecache import cache.tar.zst\noncecache import --dry-run - <cache.tar.zst",
    .options =
        {
            [REPLACE] = {"replace", 0, OPTION_FLAG, NULL,
                         "replace entries that the cache already has"},
            [DRY_RUN] = {"dry-run", 'n', OPTION_FLAG, NULL,
                         "only check the archive; needs no daemon"},
        },
    .prints_data = true,
    .administers = true,
    .run = import_run,
};
