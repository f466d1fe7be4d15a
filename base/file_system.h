/* Whether other hosts may write to the file system that a path is on. */
#pragma once

#include <stdbool.h>

typedef enum Locality {
    LOCALITY_UNKNOWN, /* such as FUSE or a vendor's driver, which may be either */
    LOCALITY_LOCAL,
    LOCALITY_NETWORK,
} Locality;

typedef struct FileSystem {
    Locality locality;
    bool in_memory;
    char name[48]; /* for messages */
} FileSystem;

/* A path that does not exist yet is on the file system of its nearest parent that does. */
FileSystem file_system_of(const char *path);
