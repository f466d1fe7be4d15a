/*
 * An archive is read once, from start to end, as it may be a pipe. The members of one entry's
 * folder are collected into a draft. When the next folder starts, the draft is checked against its
 * entry.json and handed to the visitor. At the end, the manifest shows whether whole entries are
 * missing. A damaged entry is reported and skipped. If the stream itself breaks, reading stops, and
 * the entries before that point are kept.
 */
#include "client/cli/archive/reader.h"

#include <stdio.h>

#include "base/quantity.h"
#include "base/text.h"
#include "base/vector.h"
#include "client/cli/archive/archive.h"
#include "client/cli/archive/entry_json.h"
#include "client/cli/format/json.h"

#define READ_SIZE (256 * KIB)
#define DESCRIPTION_SIZE_MAX (64 * MIB)
#define MANIFEST_SIZE_MAX GIB
#define HEX_DIGITS (DIGEST_HEX_SIZE - 1)

/* One entry's members, which lie together in any order. */
typedef struct Folder {
    char hex[DIGEST_HEX_SIZE]; /* empty for none */
    oncecache_draft *draft;
    Payload *description, *checksum;
    Failure failure;
} Folder;

typedef struct Reader {
    struct archive *tar;
    const ArchiveVisitor *visitor;
    Folder folder;
    Payload *manifest;
    Vector seen; /* digests */
    bool broken; /* nothing more can be read */
    char last[DIGEST_HEX_SIZE];
} Reader;

static void folder_clear(Folder *folder) {
    oncecache_draft_free(folder->draft);
    payload_unref(folder->description);
    payload_unref(folder->checksum);
    *folder = (Folder){0};
}

static void reader_clear_cleanup(Reader *reader) {
    folder_clear(&reader->folder);
    payload_unref(reader->manifest);
    free(reader->seen.items);
    archive_free(reader->tar);
}

static Status reader_break(Reader *reader) {
    reader->broken = true;
    return error_set(ONCECACHE_E_INVALID, "cannot read the rest of the archive: %s",
                     archive_cause(reader->tar));
}

static Status member_stream(void *context, FileSink *sink, void *sink_context) {
    Reader *reader = context;
    uint8_t buffer[64 * KIB];

    for (la_ssize_t size; (size = archive_read_data(reader->tar, buffer, sizeof buffer)) != 0;) {
        if (size < 0)
            return reader_break(reader);
        TRY(sink(sink_context, buffer, (size_t)size));
    }
    return ONCECACHE_OK;
}

static Status payload_sink(void *payload, const void *data, size_t size) {
    return payload_append(payload, data, size);
}

static Status member_keep(Reader *reader, const char *name, uint64_t size, uint64_t size_max,
                          Payload **out) {
    AUTO(payload_unref) Payload *payload = NULL;

    if (*out || size > size_max)
        return error_set(ONCECACHE_E_INVALID, "%s is there twice, or larger than %s", name,
                         size_readable(size_max).text);
    TRY(payload_new(&payload));
    TRY(member_stream(reader, payload_sink, payload));
    TRY(payload_seal(payload));
    *out = take(payload);
    return ONCECACHE_OK;
}

static const char *after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* A member that this version does not know is passed over. */
static Status folder_read_member(Reader *reader, const char *name, uint64_t size) {
    const char *part = after(name, ARCHIVE_PARTS), *attachment = after(name, ARCHIVE_ATTACHMENTS);
    Folder *folder = &reader->folder;

    if (part || attachment)
        return draft_add_streamed(folder->draft, part != NULL, part ? part : attachment, size,
                                  member_stream, reader);
    if (strcmp(name, ARCHIVE_DESCRIPTION) == 0)
        return member_keep(reader, name, size, DESCRIPTION_SIZE_MAX, &folder->description);
    if (strcmp(name, ARCHIVE_CHECKSUM) == 0)
        return member_keep(reader, name, size, KIB, &folder->checksum);
    return ONCECACHE_OK;
}

static Status folder_check(const Folder *folder, oncecache_key **key) {
    const Payload *description = folder->description, *checksum = folder->checksum;
    uint8_t digest[DIGEST_SIZE];
    char hex[DIGEST_HEX_SIZE];

    TRY(failure_raise(&folder->failure));
    if (!description || !checksum)
        return error_set(ONCECACHE_E_INVALID, "%s is missing",
                         description ? ARCHIVE_CHECKSUM : ARCHIVE_DESCRIPTION);
    TRY(digest_of(description->data, description->size, digest));
    if (checksum->size < HEX_DIGITS ||
        memcmp(checksum->data, hex_encode(hex, digest, sizeof digest), HEX_DIGITS) != 0)
        return error_set(ONCECACHE_E_INVALID, ARCHIVE_DESCRIPTION " fails its digest");
    return entry_json_apply((const char *)description->data, description->size, folder->hex,
                            folder->draft, key);
}

static Status folder_end(Reader *reader) {
    AUTO(oncecache_key_free) oncecache_key *key = NULL;
    const ArchiveVisitor *visitor = reader->visitor;
    Folder *folder = &reader->folder;
    Status status = ONCECACHE_OK;

    if (!*folder->hex)
        return ONCECACHE_OK;
    if (folder_check(folder, &key) < 0)
        visitor->on_damage(visitor->context, folder->hex, key ? key->name : "", error_message());
    else
        status = visitor->on_entry(visitor->context, key, &folder->draft,
                                   (uint64_t)archive_filter_bytes(reader->tar, -1));
    folder_clear(folder);
    return status;
}

/* MISS if the name is not in an entry's folder. */
static Status folder_enter(Reader *reader, const char *name) {
    uint8_t digest[DIGEST_SIZE];
    char hex[DIGEST_HEX_SIZE];

    snprintf(hex, sizeof hex, "%s", name);
    if (hex_decode(digest, sizeof digest, hex) != HEX_DIGITS || name[HEX_DIGITS] != '/')
        return ONCECACHE_MISS;
    if (strcmp(hex, reader->folder.hex) == 0)
        return ONCECACHE_OK;
    TRY(folder_end(reader));
    memcpy(reader->folder.hex, hex, sizeof hex);
    memcpy(reader->last, hex, sizeof hex);
    TRY(vector_append(&reader->seen, digest, sizeof digest));
    return oncecache_draft_new(&reader->folder.draft);
}

/* Appends, because archives that were joined with cat have a manifest each. */
static Status manifest_read(Reader *reader, uint64_t size) {
    TRY(folder_end(reader));
    if (!reader->manifest)
        TRY(payload_new(&reader->manifest));
    if (size > MANIFEST_SIZE_MAX - reader->manifest->size)
        return error_set(ONCECACHE_E_INVALID, ARCHIVE_MANIFEST " is larger than %s",
                         size_readable(MANIFEST_SIZE_MAX).text);

    Status status = member_stream(reader, payload_sink, reader->manifest);
    return reader->broken ? ONCECACHE_OK : status;
}

static Status member_read(Reader *reader, struct archive_entry *header) {
    const char *name = archive_entry_pathname(header);
    uint64_t size = (uint64_t)MAX(archive_entry_size(header), 0);
    Folder *folder = &reader->folder;

    if (!name || archive_entry_filetype(header) != AE_IFREG)
        return ONCECACHE_OK;
    name = after(name, "./") ? after(name, "./") : name;
    if (strcmp(name, ARCHIVE_MANIFEST) == 0)
        return manifest_read(reader, size);
    Status status = folder_enter(reader, name);
    if (status == ONCECACHE_OK && folder->failure.status >= 0)
        failure_keep(&folder->failure, folder_read_member(reader, name + HEX_DIGITS + 1, size));
    return status;
}

static int digest_compare(const void *left, const void *right) {
    return memcmp(left, right, DIGEST_SIZE);
}

/* Reports entries that are listed but not in the archive. Returns how many are listed. */
static size_t manifest_check(Reader *reader) {
    const ArchiveVisitor *visitor = reader->visitor;
    const char *line = (const char *)reader->manifest->data, *end = line + reader->manifest->size;
    bool sound = true;
    size_t listed = 0;

    vector_sort(&reader->seen, DIGEST_SIZE, digest_compare);
    for (const char *next; line < end; line = next) {
        next = memchr(line, '\n', (size_t)(end - line));
        next = next ? next + 1 : end;
        AUTO(json_decref) json_t *item = json_loadb(line, (size_t)(next - line), 0, NULL);
        const char *hex = json_string_value(json_object_get(item, "key"));
        const char *name = json_string_value(json_object_get(item, "name"));
        uint8_t digest[DIGEST_SIZE];
        listed += hex != NULL;
        if (!hex || hex_decode(digest, sizeof digest, hex) != HEX_DIGITS)
            sound &= json_object_get(item, "format") != NULL;
        else if (reader->seen.count == 0 || !bsearch(digest, reader->seen.items, reader->seen.count,
                                                     DIGEST_SIZE, digest_compare))
            visitor->on_damage(visitor->context, hex, name && text_is_clean(name) ? name : "",
                               "the manifest lists it, and the archive lacks it");
    }
    if (!sound)
        visitor->on_damage(visitor->context, NULL, "", ARCHIVE_MANIFEST " is malformed");
    return listed;
}

static Status reader_conclude(Reader *reader) {
    char cause[ERROR_MESSAGE_SIZE];

    if (reader->seen.count == 0 && !reader->manifest)
        return error_set(
            ONCECACHE_E_INVALID,
            "it is not an archive of `oncecache export`, or is damaged at its start%s%s",
            reader->broken ? ": " : "", reader->broken ? archive_cause(reader->tar) : "");
    if (reader->manifest)
        TRY(payload_seal(reader->manifest));
    if (reader->manifest && manifest_check(reader) >= reader->seen.count && !reader->broken)
        return ONCECACHE_OK;
    snprintf(cause, sizeof cause,
             "the archive is damaged or cut short after the start of entry %s: %s", reader->last,
             reader->broken ? archive_cause(reader->tar)
                            : ARCHIVE_MANIFEST " is missing, or lists fewer");
    text_copy_clean(cause, sizeof cause, cause);
    reader->visitor->on_damage(reader->visitor->context, NULL, "", cause);
    return ONCECACHE_OK;
}

Status archive_read_entries(int fd, const ArchiveVisitor *visitor) {
    AUTO(reader_clear) Reader reader = {.tar = archive_read_new(), .visitor = visitor};
    struct archive_entry *header;

    if (!reader.tar)
        return error_no_memory();
    archive_read_support_filter_zstd(reader.tar);
    archive_read_support_format_tar(reader.tar);
    archive_read_set_format_option(reader.tar, "tar", "read_concatenated_archives", "1");
    reader.broken = archive_read_open_fd(reader.tar, fd, READ_SIZE) != ARCHIVE_OK;
    while (!reader.broken) {
        int result = archive_read_next_header(reader.tar, &header);
        if (result == ARCHIVE_EOF)
            break;
        /* A damaged header is skipped. The entry's or the manifest's check finds what is lost. */
        if (result == ARCHIVE_OK || result == ARCHIVE_WARN)
            TRY(member_read(&reader, header));
        else
            reader.broken = result != ARCHIVE_RETRY;
    }
    TRY(folder_end(&reader));
    return reader_conclude(&reader);
}
