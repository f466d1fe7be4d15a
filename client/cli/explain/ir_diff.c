#include "client/cli/explain/ir_diff.h"

#include <sys/mman.h>

#include "client/cli/query.h"
#include "client/common/capture.h"
#include "client/lib/verify.h"
#include "proto/message.h"
#include "proto/parts.h"

#define DIFF_SECONDS_MAX 60

/* Dump files lie under their label, and have names that differ from one compile to the next. */
static bool part_is_ir(const Pb__Part *part) {
    return part_is_present(part) && !strchr(part->name, '/');
}

/* Triton reads its IRs on every hit, so they are required parts. In the order of the stages. */
static const char *const required_irs[] = {"ttir", "ttgir", "llir", "ptx", "amdgcn"};

/* Copies the part into a memfd that diff(1) inherits. OK, or MISS if it has just gone. */
static Status side_read(oncecache_client *client, const Pb__Entry *info, const char *name,
                        int *fd) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Read read = PB__READ__INIT;
    bool required = parts_find(PARTS_OF(info), name) != NULL;

    read.digest = info->key->digest;
    read.id = info->id;
    read.name = (char *)name;
    Status status =
        required ? query_peek(client, info, &reply)
                 : query(client, REQUEST(READ, read, &read), PB__REPLY__BODY_ATTACHMENTS, &reply);
    if (status != ONCECACHE_OK)
        return status;

    Parts parts = required ? PARTS_OF(info) : PARTS_OF(frame_reply(&reply)->attachments);
    const Pb__Part *part = parts_find(parts, name);
    TRY(parts_check_layout(parts, reply.payload->size));
    if (!part || !part_is_present(part))
        return ONCECACHE_MISS;
    *fd = memfd_create("ir", 0);
    if (*fd < 0 || !file_write_at(*fd, reply.payload->data + part->offset, part->size, 0))
        return error_from_errno("cannot hold %s", name);
    return ONCECACHE_OK;
}

static Status sides_compare(int before_fd, int after_fd, size_t lines_max, IrDiff *diff) {
    AUTO(capture_end) Capture capture = {0};
    char before[32], after[32];
    char *command[] = {"diff", "-U", "1", before, after, NULL};
    size_t size, count = 0;
    snprintf(before, sizeof before, "/dev/fd/%d", before_fd);
    snprintf(after, sizeof after, "/dev/fd/%d", after_fd);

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

/* The first stage to differ is the cause of the others. Either part may be NULL. */
static void stage_compare(const Pb__Part *before, const Pb__Part *after, IrDiff *diff) {
    if (*diff->name || !before || !after || !part_is_ir(before) || !part_is_ir(after))
        return;
    diff->both_kept = true;
    if (!bytes_equal(before->sha256, after->sha256))
        snprintf(diff->name, sizeof diff->name, "%s", after->name);
}

/* An adapter attaches the stages in their order. */
static Status attachments_compare(oncecache_client *client, const Pb__Entry *before,
                                  const Pb__Entry *after, IrDiff *diff) {
    AUTO(frame_clear) Frame before_list = {0};
    AUTO(frame_clear) Frame after_list = {0};

    Status status = query_attachments(client, before, &before_list);
    if (status == ONCECACHE_OK)
        status = query_attachments(client, after, &after_list);
    if (status != ONCECACHE_OK)
        return status;

    Parts earlier = PARTS_OF(frame_reply(&before_list)->attachments),
          later = PARTS_OF(frame_reply(&after_list)->attachments);
    for (size_t i = 0; i < later.count; i++)
        if (part_is_ir(later.items[i]))
            stage_compare(parts_find(earlier, later.items[i]->name), later.items[i], diff);
    return ONCECACHE_OK;
}

Status ir_diff_make(oncecache_client *client, const Pb__Entry *before, const Pb__Entry *after,
                    size_t lines_max, IrDiff *diff) {
    AUTO(close) int before_fd = -1;
    AUTO(close) int after_fd = -1;

    *diff = (IrDiff){0};
    for (size_t i = 0; i < COUNT_OF(required_irs); i++)
        stage_compare(parts_find(PARTS_OF(before), required_irs[i]),
                      parts_find(PARTS_OF(after), required_irs[i]), diff);
    if (before->attachment_count > 0 && after->attachment_count > 0)
        TRY(attachments_compare(client, before, after, diff));
    if (!*diff->name)
        return ONCECACHE_OK;

    Status status = side_read(client, before, diff->name, &before_fd);
    if (status == ONCECACHE_OK)
        status = side_read(client, after, diff->name, &after_fd);
    return status == ONCECACHE_OK ? sides_compare(before_fd, after_fd, lines_max, diff) : status;
}

Status versions_diff_make(oncecache_client *client, ProtobufCBinaryData digest, size_t lines_max,
                          IrDiff *diff) {
    AUTO(frame_clear) Frame page = {0};
    AUTO(close) int cached_fd = -1;
    AUTO(close) int fresh_fd = -1;
    const Pb__Listed *listed;

    *diff = (IrDiff){0};
    Status status = query_listed(client, digest, &page, &listed);
    if (status == ONCECACHE_OK)
        status = side_read(client, listed->entry, VERSION_CACHED, &cached_fd);
    if (status == ONCECACHE_OK)
        status = side_read(client, listed->entry, VERSION_FRESH, &fresh_fd);
    diff->both_kept = status == ONCECACHE_OK;
    return diff->both_kept ? sides_compare(cached_fd, fresh_fd, lines_max, diff) : status;
}
