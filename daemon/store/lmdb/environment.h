/* An open LMDB environment on the data file. Private to this folder. */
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

/* DAMAGED if the file is not a valid store. `*cause` is the errno of any other failure, or 0. */
Status environment_open(const Folder *folder, uint64_t map_size, bool writable,
                        Environment **environment, int *cause);
void environment_close(Environment *environment);
DEFINE_CLEANUP(Environment *, environment_close)

/* OK, MISS, MAP_FULL, DAMAGED for a broken tree, or E_STORE. */
Status lmdb_status(int result, const char *action);

/* The same within a transaction. For a broken tree it sets the store aside, and does not return. */
Status transaction_check(Transaction *transaction, int result, const char *action);

/* mdb_txn_begin() and mdb_txn_abort(), under the crash guard. */
int lmdb_begin(const Environment *environment, unsigned flags, MDB_txn **handle);
void lmdb_abort(MDB_txn *handle);
