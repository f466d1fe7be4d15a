/* The store's folder: its lock, its format, the files in it, and the disk that it is on. */
#pragma once

#include "base/files.h"
#include "daemon/config/settings.h"

#define STORE_FORMAT 1

#define DATA_FILE "data.mdb"
#define COMPACT_FILE "compact.mdb"
#define SET_ASIDE_FILE "damaged.mdb"

typedef struct Folder {
    char path[PATH_MAX];
    int fd;                   /* locked for as long as it is open */
    struct OwnerClaim *claim; /* NULL on a file system that is known to be local (owner.h) */
} Folder;

/*
 * Refuses a network file system and, for the default path, any that is not known to be local.
 * store.assume_local overrides both. Call this before folder_open().
 */
Status folder_check_file_system(const Settings *settings);

/* Creates and locks the folder. Refuses one that is in use or of a newer format, unchanged. */
Status folder_open(Folder *folder, const char *path);
void folder_close(Folder *folder);

/* Creates the file that names the format. Call this before the data file is created. */
Status folder_mark_format(const Folder *folder);

/* Renames the data file to SET_ASIDE_FILE, replacing any earlier one. */
Status folder_set_data_aside(const Folder *folder);

typedef struct DiskUse {
    uint64_t file; /* the data file's size */
    uint64_t free, total;
} DiskUse;

Status folder_measure(const Folder *folder, DiskUse *use);
