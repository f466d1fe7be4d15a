/* oncecache put and get: entries from and to files. */
#include <string.h>

#include "base/quantity.h"
#include "client/cli/matches.h"
#include "client/common/command.h"
#include "client/common/output.h"
#include "client/lib/draft.h"

/* ---- put ---- */

enum {
    ATTACH,
    NAME,
    REPLACE
};

static Status draft_attach_all(oncecache_draft *draft, const Values *assignments) {
    for (size_t i = 0; i < assignments->count; i++) {
        AUTO(free) char *name = NULL;
        const char *path;
        TRY(assignment_split("attach", assignments->items[i], &name, &path));
        TRY(oncecache_draft_attach_file(draft, name, path));
        if (!part_is_present(draft->attached.parts.items[i]))
            say("leaving out %s: an attachment may have %s", path,
                size_readable(ATTACHMENT_SIZE_MAX).text);
    }
    return ONCECACHE_OK;
}

static int put(Invocation *invocation) {
    AUTO(oncecache_key_free) oncecache_key *key = NULL;
    AUTO(oncecache_draft_free) oncecache_draft *draft = NULL;
    const char *path = invocation->operands[1], *name = option_value(invocation, NAME);

    TRY(oncecache_key_from_hex(name ? name : name_from_path(path), invocation->operands[0], &key));
    TRY(oncecache_draft_new(&draft));
    oncecache_draft_set_durable(draft, true);
    TRY(oncecache_draft_add_file(draft, ONCECACHE_EXECUTABLE,
                                 strcmp(path, "-") == 0 ? "/dev/stdin" : path));
    TRY(draft_attach_all(draft, &invocation->options[ATTACH]));
    if (option_value(invocation, REPLACE))
        TRY(draft_replace_current(draft, invocation->client, key));
    else /* if the fleet has an entry, the user learns that now, and not after the upload */
        TRY(query_pull(invocation->client, key->hex, false));

    Status status = oncecache_publish(invocation->client, key, draft);
    TRY(status);
    if (status == ONCECACHE_EXISTS)
        say("%.12s already has an entry, which is kept; --replace replaces it", key->hex);
    return EXIT_DONE;
}

const Command put_command = {
    .name = "put",
    .operands = "KEY FILE",
    .operand_count = 2,
    .summary = "Store a file as a key's executable",
    .details = "Returns once the entry is on disk. If the key has an entry, that one is kept.\n"
               "A FILE of - is standard input.",
    .example = "oncecache put \"$key\" k.cubin --attach ptx=k.ptx",
    .options =
        {
            [ATTACH] = {"attach", 0, OPTION_REPEATED, "NAME=FILE", "add an attachment"},
            [NAME] = {"name", 0, OPTION_VALUE, "TEXT", "what `oncecache ls` calls the entry"},
            [REPLACE] = {"replace", 0, OPTION_FLAG, NULL, "replace the key's entry"},
        },
    .administers = true,
    .run = put,
};

/* ---- get ---- */

enum {
    OUTPUT,
    PART
};

/* Attachments are tried first, so that reading one does not load the executable. */
static Status part_read(oncecache_client *client, const oncecache_key *key, const char *name,
                        oncecache_entry **entry) {
    if (strcmp(name, ONCECACHE_EXECUTABLE) != 0)
        TRY(oncecache_read_attachment(client, key, name, entry));
    return *entry ? ONCECACHE_HIT : oncecache_lookup(client, key, entry);
}

/* A whole key is looked up as it is, so that its miss is counted. OK or MISS. */
static Status key_resolve(oncecache_client *client, const char *text, oncecache_key **key) {
    AUTO(vector_clear) Vector matches = {0};

    if (strlen(text) >= DIGEST_HEX_SIZE - 1 && text_is_hex(text))
        return oncecache_key_from_hex(NULL, text, key);
    Status status = matches_find(client, text, &matches);
    if (status != ONCECACHE_OK)
        return status;
    /* The newest may be for other shapes or another GPU, and a script would not notice. */
    if (matches.count > 1)
        return error_set(ONCECACHE_E_INVALID,
                         "%zu entries match, so give a key; `oncecache ls --name '%s'` lists them",
                         matches.count, text);
    return oncecache_key_from_digest(NULL, ((const Match *)matches.items)->digest, key);
}

static int get(Invocation *invocation) {
    AUTO(oncecache_key_free) oncecache_key *key = NULL;
    AUTO(oncecache_entry_free) oncecache_entry *entry = NULL;
    const char *part = option_value(invocation, PART);

    part = part ? part : ONCECACHE_EXECUTABLE;
    Status status = key_resolve(invocation->client, invocation->operands[0], &key);
    if (status != ONCECACHE_OK)
        return status < 0 ? status : EXIT_MISS;
    TRY(part_read(invocation->client, key, part, &entry));
    if (!oncecache_entry_part(entry, part, NULL)) {
        if (entry)
            say("the entry has no part '%s'; `oncecache show %.12s` lists them", part, key->hex);
        else
            say("there is no entry %s", key->hex);
        return EXIT_MISS;
    }
    /* Like cp, it writes through a link. */
    const char *output = option_value(invocation, OUTPUT);
    AUTO(free)
    char *target =
        output[0] == '-' || strncmp(output, "/dev/", 5) == 0 ? NULL : realpath(output, NULL);
    return output_write_part(target ? target : output, entry, part);
}

const Command get_command = {
    .name = "get",
    .operands = "KEY|NAME",
    .operand_count = 1,
    .summary = "Write one part of an entry to a file",
    .details = "It never waits for a compile. On a miss, FILE is left alone. NAME may be a\n"
               "pattern, and must match exactly one entry.",
    .example = "oncecache get \"$key\" --part ptx -o k.ptx\n"
               "oncecache get Model.forward --part output_code.py -o -",
    .options =
        {
            [OUTPUT] = {"output", 'o', OPTION_REQUIRED, "FILE",
                        "where to write; - is standard output"},
            [PART] = {"part", 0, OPTION_VALUE, "NAME",
                      "a part or attachment, if not the executable"},
        },
    .administers = true,
    .run = get,
};
