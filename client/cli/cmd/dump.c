/*
 * oncecache dump: writes the attachments of entries to a folder. One entry's files go straight into
 * the folder. If a name matches several, each gets a subfolder, named as its compile named it.
 */
#include <string.h>

#include "base/quantity.h"
#include "client/cli/matches.h"
#include "client/cli/selection.h"
#include "client/common/command.h"
#include "client/common/output.h"
#include "client/lib/dumps.h"

typedef struct Dumping {
    char folder[PATH_MAX];
    size_t written, absent;
    Failure failure;
} Dumping;

static Status attachment_write(const char *root, const char *name, const void *data, size_t size) {
    char path[PATH_MAX], folder[PATH_MAX];

    TRY(path_format(path, "%s/%s", root, name));
    path_parent(folder, path);
    TRY(folder_make(folder, 0777));
    return output_replace(path, data, size, false);
}

static bool on_attachment(void *user, const char *name, const void *data, size_t size) {
    Dumping *dumping = user;

    if (!data) {
        dumping->absent++;
        return true;
    }
    dumping->written++;
    return failure_keep(&dumping->failure, attachment_write(dumping->folder, name, data, size)) >=
           0;
}

static bool key_asks_for_attachments(const Pb__Key *key) {
    for (size_t i = 0; i < key->n_fields; i++)
        if (strcmp(key->fields[i]->name, "keep_ir") == 0 ||
            strncmp(key->fields[i]->name, "dump.", strlen("dump.")) == 0)
            return true;
    return false;
}

static const char *why_no_attachments(const Pb__Entry *entry) {
    if (entry_is_marker(entry))
        return "it is only a marker; give the name in place of the key, to find the graph itself";
    if (!key_asks_for_attachments(entry->key))
        return "it was compiled without dumps or `run --keep-ir`";
    if (entry->imported)
        return "its archive had none; run `oncecache dump` on the host that compiled it";
    return "its compile wrote none, or it is a copy from another rank, whose host has them";
}

/* OK, or MISS after saying what is missing. `others` match too, and have no attachments. */
static Status match_dump(oncecache_client *client, const Match *match, const char *folder,
                         bool in_subfolder, size_t others) {
    AUTO(frame_clear) Frame page = {0};
    AUTO(oncecache_key_free) oncecache_key *key = NULL;
    Dumping dumping = {0};
    const Pb__Listed *listed;

    Status status = match_read(client, match, &page, &listed);
    if (status != ONCECACHE_OK)
        return status;
    TRY(oncecache_key_from_digest(listed->entry->key->name, match->digest, &key));
    TRY(in_subfolder ? dumps_folder_path(dumping.folder, folder, key, DUMPS_KEEP)
                     : path_format(dumping.folder, "%s", folder));
    status = oncecache_visit_attachments(client, key, on_attachment, &dumping);
    TRY(status);
    TRY(failure_raise(&dumping.failure));

    if (status == ONCECACHE_MISS)
        say("the entry %.12s was removed while it was being read", key->hex);
    else if (dumping.absent > 0)
        say("%s lacks %zu of its %zu attachments (%s); `oncecache show %.12s` lists them",
            key_label(key), dumping.absent, dumping.absent + dumping.written,
            listed->entry->imported ? "not in its archive, or evicted" : "evicted, or too large",
            key->hex);
    else if (dumping.written == 0 && others > 0)
        say("%zu entries match, and none has attachments; as for the newest, %s", others + 1,
            why_no_attachments(listed->entry));
    else if (dumping.written == 0)
        say("%s has no attachments: %s", key_label(key), why_no_attachments(listed->entry));
    else
        return ONCECACHE_OK;
    return ONCECACHE_MISS;
}

/* Moves the matches that have attachments to the front, and counts them. */
static size_t matches_with_attachments(Match *matches, size_t count) {
    size_t kept = 0;

    for (size_t i = 0; i < count; i++)
        if (matches[i].has_attachments)
            matches[kept++] = matches[i];
    return kept;
}

static int dump(Invocation *invocation) {
    AUTO(vector_clear) Vector matches = {0};
    const char *folder = invocation->operands[1];
    size_t whole = 0;

    if (!*folder)
        return error_set(ONCECACHE_E_INVALID, "the folder's name is empty");
    Status status = matches_find(invocation->client, invocation->operands[0], &matches);
    if (status != ONCECACHE_OK)
        return status < 0 ? status : EXIT_MISS;

    size_t useful = matches_with_attachments(matches.items, matches.count);
    /* If none has attachments, the newest is tried, which says why. */
    size_t count = MAX(useful, 1);
    for (size_t i = 0; i < count; i++) {
        status = match_dump(invocation->client, (Match *)matches.items + i, folder, count > 1,
                            useful == 0 ? matches.count - 1 : 0);
        TRY(status);
        whole += status == ONCECACHE_OK;
    }
    if (matches.count > 1 && useful == 1)
        say("%zu entries match, and only one has attachments", matches.count);
    else if (useful > 1)
        say("%zu matching entries have attachments, so each has its own subfolder", useful);
    return whole == count ? EXIT_DONE : EXIT_MISS;
}

const Command dump_command = {
    .name = "dump",
    .operands = "KEY|NAME DIR",
    .operand_count = 2,
    .summary = "Write an entry's dumps and IRs to a folder",
    .details = "The start of KEY is enough, such as the digits in a dump folder's name. NAME may\n"
               "be a pattern. If several matches have attachments, each gets a subfolder of DIR.",
    .example = "oncecache dump 3f9a1c07b2e4 dumps/train_step\noncecache dump 'GPT2*' dumps",
    .administers = true,
    .run = dump,
};
