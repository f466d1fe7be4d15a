/* oncecache import: entries from an archive. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "base/vector.h"
#include "client/cli/archive/reader.h"
#include "client/cli/format/format.h"
#include "client/cli/format/json.h"
#include "client/cli/query.h"
#include "client/common/autostart.h"
#include "client/common/command.h"
#include "client/common/terminal.h"
#include "proto/message.h"

enum {
    REPLACE,
    DRY_RUN
};

typedef struct Import {
    oncecache_client *client;
    bool replace, dry_run;
    uint64_t input_size; /* 0 for a pipe */
    uint64_t imported, present, bytes;
    json_t *failures;
    Vector digests; /* of the entries that the store should now have */
} Import;

static void import_clear_cleanup(Import *import) {
    json_decref(import->failures);
    free(import->digests.items);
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

static Status on_entry(void *context, const oncecache_key *key, oncecache_draft *draft,
                       uint64_t position) {
    Import *import = context;
    Status status = ONCECACHE_OK;

    progress_show("importing", position, import->input_size, "%s",
                  entries_readable(import->imported + import->present).text);
    oncecache_draft_set_durable(draft, true);
    if (import->replace && !import->dry_run)
        TRY(draft_replace_current(draft, import->client, key));
    if (!import->dry_run)
        status = oncecache_publish(import->client, key, draft);
    if (status == ONCECACHE_E_LIMIT) {
        on_damage(import, key->hex, key->name, error_message());
        return ONCECACHE_OK;
    }
    if (status < 0)
        return error_set(status, "cannot import %s: %s", key_label(key), error_message());
    import->present += status == ONCECACHE_EXISTS;
    import->imported += status == ONCECACHE_OK;
    import->bytes +=
        status == ONCECACHE_OK ? draft->required.payload->size + draft->attached.payload->size : 0;
    return vector_append(&import->digests, key->digest, DIGEST_SIZE);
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

static Status evictions_count(const Import *import, uint64_t *count) {
    AUTO(frame_clear) Frame reply = {0};

    if (import->dry_run)
        return ONCECACHE_OK;
    TRY(query_counters(import->client, false, &reply));
    *count = counters_get(frame_reply(&reply)->counters, COUNTER_EVICTIONS);
    return ONCECACHE_OK;
}

/* Reports imported entries that were evicted to make space for later ones. */
static Status losses_find(Import *import) {
    const uint8_t(*digests)[DIGEST_SIZE] = import->digests.items;
    char cause[128];
    uint64_t lost = 0;

    for (size_t i = 0; i < import->digests.count; i++) {
        AUTO(frame_clear) Frame page = {0};
        const Pb__Listed *listed;
        Status status =
            query_listed(import->client, bytes_view(digests[i], DIGEST_SIZE), &page, &listed);
        TRY(status);
        lost += status == ONCECACHE_MISS;
    }
    snprintf(cause, sizeof cause, "there was no room to keep %s; raise store.max_size or the quota",
             entries_readable(lost).text);
    if (lost > 0)
        on_damage(import, NULL, "", cause);
    import->imported -= MIN(import->imported, lost);
    return ONCECACHE_OK;
}

static Status import_report(const Import *import, bool json) {
    size_t failures = json_array_size(import->failures);

    if (json)
        return json_print_whole(json_pack(
            "{sb so so so sO}", "dry_run", import->dry_run, "entries",
            json_from_count(import->imported), "bytes", json_from_count(import->bytes),
            "already_there", json_from_count(import->present), "failures", import->failures));
    printf("%s %s (%s)", import->dry_run ? "checked" : "imported",
           entries_readable(import->imported).text, size_readable(import->bytes).text);
    if (import->present > 0)
        printf("; %s already there", count_readable(import->present).text);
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
    uint64_t evicted_before = 0, evicted = 0;
    AUTO(import_clear)
    Import import = {
        .client = invocation->client,
        .replace = option_value(invocation, REPLACE) != NULL,
        .dry_run = option_value(invocation, DRY_RUN) != NULL,
        .failures = json_array(),
    };

    TRY(input_open(path, &fd, &import.input_size));
    if (!import.dry_run)
        TRY(daemon_connect_or_start(import.client, &conn));
    TRY(evictions_count(&import, &evicted_before));
    Status status = archive_read_entries(fd, &(ArchiveVisitor){on_entry, on_damage, &import});
    if (status == ONCECACHE_E_INVALID)
        return error_set(ONCECACHE_E_SYSTEM, "%s: %s", path, error_message());
    TRY(status);
    progress_erase();
    TRY(evictions_count(&import, &evicted));
    if (evicted > evicted_before)
        TRY(losses_find(&import));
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
            [REPLACE] = {"replace", 0, OPTION_FLAG, NULL, "replace the entries that are there"},
            [DRY_RUN] = {"dry-run", 'n', OPTION_FLAG, NULL,
                         "only check the archive; needs no daemon"},
        },
    .prints_data = true,
    .administers = true,
    .run = import_run,
};
