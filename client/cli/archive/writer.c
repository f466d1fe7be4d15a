/*
 * For each entry this writes its parts, its attachments and then its entry.json, with that file's
 * digest. The manifest comes last. The archive goes to a temporary file, which gets its name only
 * when all is written, so a failure leaves no partial archive. A pipe or device is written
 * directly.
 */
#include "client/cli/archive/writer.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "base/text.h"
#include "client/cli/archive/archive.h"
#include "client/cli/format/format.h"
#include "client/cli/format/json.h"
#include "client/cli/query.h"
#include "client/common/command.h"
#include "proto/message.h"

/* The members of one entry. */
typedef struct Folder {
    ArchiveWriter *writer;
    const Pb__Entry *entry;
    char hex[DIGEST_HEX_SIZE];
} Folder;

static Status tar_error(const ArchiveWriter *writer) {
    error_format(MAX(archive_errno(writer->tar), 0), "cannot write %s: %s",
                 strcmp(writer->path, "-") == 0 ? "the archive" : writer->path,
                 archive_cause(writer->tar));
    return ONCECACHE_E_SYSTEM;
}

static Status member_write(ArchiveWriter *writer, const char *name, ProtobufCBinaryData content,
                           mode_t mode, uint64_t at_ms) {
    AUTO(archive_entry_free) struct archive_entry *header = archive_entry_new();

    if (!header)
        return error_no_memory();
    archive_entry_copy_pathname(header, name);
    archive_entry_set_mode(header, AE_IFREG | mode);
    archive_entry_set_size(header, (int64_t)content.len);
    archive_entry_set_mtime(header, (time_t)(at_ms / 1000), 0);
    if (archive_write_header(writer->tar, header) < ARCHIVE_WARN)
        return tar_error(writer);
    /* libarchive takes at most 2 GiB in one call. */
    for (size_t done = 0; done < content.len;) {
        la_ssize_t written =
            archive_write_data(writer->tar, content.data + done, MIN(content.len - done, GIB));
        if (written <= 0)
            return tar_error(writer);
        done += (size_t)written;
    }
    return ONCECACHE_OK;
}

static Status folder_write(const Folder *folder, const char *kind, const char *name,
                           ProtobufCBinaryData content, mode_t mode) {
    char path[PATH_MAX];

    TRY(path_format(path, "%s/%s%s", folder->hex, kind, name));
    return member_write(folder->writer, path, content, mode, folder->entry->published_ms);
}

static Status parts_write(const Folder *folder, const char *kind, Parts parts,
                          ProtobufCBinaryData payload) {
    TRY(parts_check_layout(parts, payload.len));
    for (size_t i = 0; i < parts.count; i++) {
        const Pb__Part *part = parts.items[i];
        if (part_is_present(part))
            TRY(folder_write(folder, kind, part->name,
                             bytes_view(payload.data + part->offset, part->size),
                             part->executable ? 0755 : 0644));
    }
    folder->writer->bytes += parts_size(parts);
    return ONCECACHE_OK;
}

/* Adds what it has written to `described`. If the entry goes meanwhile, the rest is left out. */
static Status attachments_write(const Folder *folder, json_t *described) {
    Pb__Read read = PB__READ__INIT;

    read.digest = folder->entry->key->digest;
    read.id = folder->entry->id;
    read.names_only = !folder->writer->attachments;
    for (bool more = folder->entry->attachment_count > 0; more;) {
        AUTO(frame_clear) Frame reply = {0};
        Status status = query(folder->writer->client, REQUEST(READ, read, &read),
                              PB__REPLY__BODY_ATTACHMENTS, &reply);
        if (status != ONCECACHE_OK)
            return status;

        Parts batch = PARTS_OF(frame_reply(&reply)->attachments);
        for (size_t i = 0; read.names_only && i < batch.count; i++)
            batch.items[i]->presence = PB__PART__PRESENCE__LEFT_OUT;
        TRY(parts_write(folder, ARCHIVE_ATTACHMENTS, batch,
                        bytes_view(reply.payload->data, reply.payload->size)));
        AUTO(json_decref) json_t *list = json_from_parts(batch);
        if (json_array_extend(described, list) < 0)
            return error_no_memory();
        read.first += (uint32_t)batch.count;
        more = frame_reply(&reply)->attachments->more && batch.count > 0;
    }
    return ONCECACHE_OK;
}

static Status description_write(const Folder *folder, json_t *attachments) {
    const Pb__Entry *entry = folder->entry;
    char hex[DIGEST_HEX_SIZE], line[DIGEST_HEX_SIZE + 32];
    uint8_t digest[DIGEST_SIZE];
    AUTO(json_decref)
    json_t *description = json_pack(
        "{si ss ss so so so so so sO ss*}", "format", ARCHIVE_FORMAT, "key", folder->hex, "name",
        entry->key->name, "compile_ns", json_from_count(entry->compile_ns), "cost_ns",
        json_from_count(entry->cost_ns), "cost_cpu_ns", json_from_count(entry->cost_cpu_ns),
        "fields", json_from_fields(entry->key), "parts", json_from_parts(PARTS_OF(entry)),
        "attachments", attachments, "summary", *entry->summary ? entry->summary : NULL);
    AUTO(free) char *text = json_dumps(description, JSON_INDENT(2));

    if (!text)
        return error_no_memory();
    /* A newline in place of the terminator. */
    ProtobufCBinaryData content = bytes_view(text, strlen(text) + 1);
    text[content.len - 1] = '\n';
    TRY(digest_of(content.data, content.len, digest));
    TRY(folder_write(folder, "", ARCHIVE_DESCRIPTION, content, 0644));
    snprintf(line, sizeof line, "%s  " ARCHIVE_DESCRIPTION "\n",
             hex_encode(hex, digest, sizeof digest));
    return folder_write(folder, "", ARCHIVE_CHECKSUM, bytes_view(line, strlen(line)), 0644);
}

/* Takes `line`. */
static Status manifest_add(const ArchiveWriter *writer, json_t *line) {
    AUTO(json_decref) json_t *owned = line;

    if (!owned || json_dumpf(owned, writer->manifest, 0) < 0 ||
        fputc('\n', writer->manifest) == EOF)
        return error_no_memory();
    return ONCECACHE_OK;
}

Status archive_writer_put(ArchiveWriter *writer, const Pb__Entry *entry,
                          ProtobufCBinaryData required) {
    AUTO(json_decref) json_t *attachments = json_array();
    Folder folder = {.writer = writer, .entry = entry};

    hex_encode(folder.hex, entry->key->digest.data, DIGEST_SIZE);
    TRY(parts_write(&folder, ARCHIVE_PARTS, PARTS_OF(entry), required));
    TRY(attachments_write(&folder, attachments));
    TRY(description_write(&folder, attachments));
    writer->entries++;
    writer->incomplete += writer->attachments && entry->fleet_attachments > 0;
    return manifest_add(writer,
                        json_pack("{ss ss ss so so}", "key", folder.hex, "name", entry->key->name,
                                  "compiler", key_field_text(entry->key, "compiler"), "size",
                                  json_from_count(parts_size(PARTS_OF(entry))), "compile_ns",
                                  json_from_count(entry->compile_ns)));
}

Status archive_writer_add(ArchiveWriter *writer, const Pb__Entry *entry) {
    AUTO(frame_clear) Frame reply = {0};

    Status status = query_peek(writer->client, entry, &reply);
    if (status != ONCECACHE_OK)
        return status;
    return archive_writer_put(writer, entry, bytes_view(reply.payload->data, reply.payload->size));
}

static bool path_is_stream(const char *path) {
    struct stat file;

    /* These two are links, to a file that the shell has opened. */
    return strcmp(path, "/dev/stdout") == 0 || strncmp(path, "/dev/fd/", 8) == 0 ||
           (stat(path, &file) == 0 && !S_ISREG(file.st_mode));
}

static Status destination_open(ArchiveWriter *writer) {
    int result;

    if (strcmp(writer->path, "-") == 0 && isatty(STDOUT_FILENO))
        return error_set(ONCECACHE_E_INVALID,
                         "not writing an archive to a terminal; name a file, or use a pipe");
    if (strcmp(writer->path, "-") == 0) {
        result = archive_write_open_fd(writer->tar, STDOUT_FILENO);
    } else if (path_is_stream(writer->path)) {
        result = archive_write_open_filename(writer->tar, writer->path);
    } else {
        /* Like cp, it writes through a link. */
        AUTO(free) char *target = realpath(writer->path, NULL);
        TRY(replacement_begin(&writer->file, target ? target : writer->path, 0666));
        result = archive_write_open_fd(writer->tar, writer->file.fd);
    }
    return result == ARCHIVE_OK ? ONCECACHE_OK : tar_error(writer);
}

Status archive_writer_open(ArchiveWriter *writer) {
    writer->file.fd = -1;
    writer->tar = archive_write_new();
    writer->manifest = open_memstream(&writer->manifest_text, &writer->manifest_size);
    if (!writer->tar || !writer->manifest)
        return error_no_memory();
    /* GNU's format takes names as they are. pax would convert them through the locale. */
    if (archive_write_set_format_gnutar(writer->tar) != ARCHIVE_OK ||
        archive_write_add_filter_zstd(writer->tar) != ARCHIVE_OK ||
        archive_write_set_bytes_in_last_block(writer->tar, 1) != ARCHIVE_OK)
        return tar_error(writer);
    TRY(destination_open(writer));
    return manifest_add(writer, json_pack("{si ss so}", "format", ARCHIVE_FORMAT, "oncecache",
                                          oncecache_version(), "created_ms",
                                          json_from_count(calendar_ms())));
}

Status archive_writer_finish(ArchiveWriter *writer) {
    if (writer->incomplete > 0)
        say("leaving out the attachments of %s, which are only in the fleet",
            entries_readable(writer->incomplete).text);
    if (fflush(writer->manifest) != 0)
        return error_no_memory();
    TRY(member_write(writer, ARCHIVE_MANIFEST,
                     bytes_view(writer->manifest_text, writer->manifest_size), 0644,
                     calendar_ms()));
    if (archive_write_close(writer->tar) != ARCHIVE_OK)
        return tar_error(writer);
    if (writer->file.fd < 0)
        return ONCECACHE_OK;
    if (fsync(writer->file.fd) < 0)
        return error_from_errno("cannot write %s", writer->path);
    return replacement_commit(&writer->file);
}

void archive_writer_clear_cleanup(ArchiveWriter *writer) {
    if (writer->tar) {
        archive_free(writer->tar);
        replacement_abandon(&writer->file);
    }
    if (writer->manifest)
        fclose(writer->manifest);
    free(writer->manifest_text);
}
