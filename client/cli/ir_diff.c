#include "client/cli/ir_diff.h"

#include <sys/mman.h>

#include "client/cli/capture.h"
#include "client/cli/query.h"
#include "client/lib/entry.h"
#include "proto/message.h"

#define DIFF_SECONDS_MAX 60

/* Dump files lie under their label, and have names that differ from one compile to the next. */
static bool part_is_ir(const Pb__Part *part) {
    return part_is_present(part) && !strchr(part->name, '/');
}

typedef struct Side {
    int fd;
    char path[32];
} Side;

static void side_close_cleanup(const Side *side) {
    close_cleanup(&side->fd);
}

/* OK, or MISS if it has just gone. */
static Status side_read(oncecache_client *client, const Pb__Entry *info, const char *name,
                        Side *side) {
    AUTO(oncecache_key_free) oncecache_key *key = NULL;
    AUTO(oncecache_entry_free) oncecache_entry *entry = NULL;
    size_t size;

    TRY(oncecache_key_from_digest(NULL, info->key->digest.data, &key));
    TRY(oncecache_read_attachment(client, key, name, &entry));
    const void *data = oncecache_entry_part(entry, name, &size);
    if (!data)
        return ONCECACHE_MISS;
    side->fd = memfd_create("ir", 0);
    if (side->fd < 0 || !file_write_at(side->fd, data, size, 0))
        return error_from_errno("cannot hold %s", name);
    snprintf(side->path, sizeof side->path, "/dev/fd/%d", side->fd);
    return ONCECACHE_OK;
}

static Status sides_compare(Side *before, Side *after, size_t lines_max, IrDiff *diff) {
    AUTO(capture_end) Capture capture = {0};
    char *command[] = {"diff", "-U", "1", before->path, after->path, NULL};
    size_t size, count = 0;

    TRY(capture_start(&capture, command, DIFF_SECONDS_MAX));
    FILE *out = open_memstream(&diff->text, &size);
    if (!out)
        return error_no_memory();
    /* Past the two lines that name the files. */
    for (const char *line; (line = capture_line(&capture));)
        if ((count > 0 || line[0] == '@') && count++ < lines_max)
            fprintf(out, "%s\n", line);
    fclose(out);
    diff->lines_left_out = count - MIN(count, lines_max);
    if (capture_end(&capture) != 1 || count == 0)
        free(take(diff->text));
    return ONCECACHE_OK;
}

static void difference_find(Parts before, Parts after, IrDiff *diff) {
    /* An adapter attaches the stages in their order, and the first to differ is the cause. */
    for (size_t i = 0; i < after.count && !*diff->name; i++) {
        const Pb__Part *part = after.items[i];
        const Pb__Part *other = part_is_ir(part) ? parts_find(before, part->name) : NULL;
        if (!other || !part_is_present(other))
            continue;
        diff->both_kept = true;
        if (!bytes_equal(part->sha256, other->sha256))
            snprintf(diff->name, sizeof diff->name, "%s", part->name);
    }
}

Status ir_diff_make(oncecache_client *client, const Pb__Entry *before, const Pb__Entry *after,
                    size_t lines_max, IrDiff *diff) {
    AUTO(frame_clear) Frame before_list = {0};
    AUTO(frame_clear) Frame after_list = {0};
    AUTO(side_close) Side before_side = {.fd = -1};
    AUTO(side_close) Side after_side = {.fd = -1};

    *diff = (IrDiff){0};
    if (before->attachment_count == 0 || after->attachment_count == 0)
        return ONCECACHE_OK;
    Status status = query_attachments(client, before, &before_list);
    if (status == ONCECACHE_OK)
        status = query_attachments(client, after, &after_list);
    if (status != ONCECACHE_OK)
        return status;
    difference_find(PARTS_OF(frame_reply(&before_list)->attachments),
                    PARTS_OF(frame_reply(&after_list)->attachments), diff);
    if (!*diff->name)
        return ONCECACHE_OK;
    status = side_read(client, before, diff->name, &before_side);
    if (status == ONCECACHE_OK)
        status = side_read(client, after, diff->name, &after_side);
    return status == ONCECACHE_OK ? sides_compare(&before_side, &after_side, lines_max, diff)
                                  : status;
}
