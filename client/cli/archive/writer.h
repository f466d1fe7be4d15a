/* Writes entries from the daemon into an archive, one at a time. */
#pragma once

#include <stdio.h>

#include "client/lib/client.h"

typedef struct ArchiveWriter {
    oncecache_client *client;
    bool attachments;
    const char *path;
    Replacement file;
    struct archive *tar;
    FILE *manifest;
    char *manifest_text;
    size_t manifest_size;
    uint64_t entries, bytes;
    uint64_t incomplete; /* entries whose attachments have not been downloaded */
} ArchiveWriter;

/* Set `client`, `attachments` and `path` first. "-" is standard output. */
Status archive_writer_open(ArchiveWriter *writer);

/* OK, or MISS if the entry has gone or been replaced since it was listed. */
Status archive_writer_add(ArchiveWriter *writer, const Pb__Entry *entry);

/* The same, for a caller that has fetched the payload of the required parts. */
Status archive_writer_put(ArchiveWriter *writer, const Pb__Entry *entry,
                          ProtobufCBinaryData required);

/* Writes the manifest, and gives the file its name. */
Status archive_writer_finish(ArchiveWriter *writer);
void archive_writer_clear_cleanup(ArchiveWriter *writer);
