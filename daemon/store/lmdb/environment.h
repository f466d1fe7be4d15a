/* One opening of the data file. The database replaces it to resize, to compact or to recover. */
#pragma once

#include <lmdb.h>

#include "daemon/store/lmdb/database.h"

typedef struct Environment {
    MDB_env *handle;
    MDB_dbi tables[TABLE_COUNT];
    size_t page_size;
    uint64_t map_size;
    bool writable;
} Environment;

/* DAMAGED if the file is no store. `*cause` is the errno of any other failure, or 0. */
Status environment_open(const Folder *folder, uint64_t map_size, bool writable,
                        Environment **environment, int *cause);
void environment_close(Environment *environment);
DEFINE_CLEANUP(Environment *, environment_close)

/* OK, MISS, MAP_FULL, DAMAGED for a broken tree, or E_STORE. */
Status lmdb_status(int result, const char *action);

/* The same within a transaction, where a broken tree ends the store. */
Status transaction_check(int result, const char *action);
