/* The names inside an archive. docs/archives.md gives the format. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "base/cleanup.h"

#define ARCHIVE_FORMAT 1

/* In each entry's folder, which is named after its key. */
#define ARCHIVE_PARTS "parts/"
#define ARCHIVE_ATTACHMENTS "attachments/"
#define ARCHIVE_DESCRIPTION "entry.json"
#define ARCHIVE_CHECKSUM "entry.json.sha256"
/* Beside the folders. */
#define ARCHIVE_MANIFEST "manifest.jsonl"

DEFINE_CLEANUP(struct archive *, archive_free)
DEFINE_CLEANUP(struct archive_entry *, archive_entry_free)

static inline const char *archive_cause(struct archive *archive) {
    const char *cause = archive_error_string(archive);
    return cause && *cause ? cause : "it ends too soon";
}
