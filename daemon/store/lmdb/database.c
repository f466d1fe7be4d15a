#include "daemon/store/lmdb/database.h"

#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/files.h"
#include "base/quantity.h"
#include "daemon/runtime/allocate.h"
#include "daemon/runtime/task.h"
#include "daemon/store/lmdb/crash.h"
#include "daemon/store/lmdb/environment.h"

/* The map starts one step below store.max_size, so that it can grow after MAP_FULL. */
#define GROWTH_STEPS 32
#define GROWTH_PAGES_MIN 32
/* Eviction keeps 160 pages spare, so a smaller store would hold next to nothing. */
#define STORE_PAGES_MIN 256
/* The whole store is mapped, and it is mapped twice while it is being reopened. */
#define ADDRESS_SPACE_FRACTION 4

struct Database {
    Folder folder;
    uint64_t map_limit;
    _Atomic size_t page_size; /* of the last environment that opened */

    /* Only the writer thread uses these. */
    uint64_t max_size, map_size;
    bool stale; /* the environment is to be opened again before the next write */

    pthread_mutex_t lock;
    pthread_cond_t readers_gone;
    Environment *environment; /* NULL while the file cannot be opened */
    unsigned epoch;           /* 0 or 1: the counter in `readers` that a new reader adds to */
    unsigned readers[2];
};

/*
 * Without LMDB's lock file, a write may reuse the pages of any snapshot but the latest two. So a
 * write first waits for the readers that began before the previous write, and starts a new epoch.
 */
static void readers_await(Database *database) {
    pthread_mutex_lock(&database->lock);
    while (database->readers[!database->epoch] > 0)
        pthread_cond_wait(&database->readers_gone, &database->lock);
    database->epoch = !database->epoch;
    pthread_mutex_unlock(&database->lock);
}

static void environment_replace(Database *database, Environment *environment) {
    pthread_mutex_lock(&database->lock);
    Environment *old = database->environment;
    database->environment = environment;
    if (environment)
        database->page_size = environment->page_size;
    pthread_mutex_unlock(&database->lock);

    readers_await(database);
    readers_await(database);
    environment_close(old);
    database->stale = !environment || !environment->writable;
}

static Status database_reopen(Database *database, int *cause) {
    Environment *environment = NULL;

    if (crash_guard_watch(&database->folder)) {
        if (folder_set_data_aside(&database->folder) < 0) {
            *cause = errno;
            return ONCECACHE_E_STORE;
        }
        crash_guard_clear_mark(&database->folder);
    }
    Status status =
        environment_open(&database->folder, database->map_size, true, &environment, cause);
    if (status == STATUS_DAMAGED) {
        log_error("%s", error_message());
        TRY(folder_set_data_aside(&database->folder));
        status = environment_open(&database->folder, database->map_size, true, &environment, cause);
    }
    if (status >= 0)
        environment_replace(database, environment);
    return status;
}

static bool errno_is_transient(int cause) {
    return cause == ENOSPC || cause == EDQUOT || cause == EROFS || cause == EIO;
}

static Status database_start(Database *database, const char *folder) {
    Environment *readable = NULL;
    int cause = 0;

    TRY(folder_open(&database->folder, folder));
    Status status = database_reopen(database, &cause);
    if (status < 0 && cause == ENOMEM && address_space_limit() != RLIM_INFINITY)
        return error_set(status, "%s: the address-space limit (ulimit -v) is %s", error_message(),
                         size_readable(address_space_limit()).text);
    if (status >= 0 || !errno_is_transient(cause))
        return status;
    log_error("cannot write to the store %s for now: %s", folder, error_message());
    if (!crash_guard_watch(&database->folder))
        (void)environment_open(&database->folder, database->map_size, false, &readable, &cause);
    environment_replace(database, readable);
    return ONCECACHE_OK;
}

Status database_open(const char *folder, uint64_t max_size, Database **out) {
    AUTO(database_close) Database *database = NEW(Database);

    *database = (Database){
        .map_limit = MAX(address_space_limit() / ADDRESS_SPACE_FRACTION, MIB),
        .page_size = STORE_PAGE_SIZE_MIN,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .readers_gone = PTHREAD_COND_INITIALIZER,
    };
    database_set_max_size(database, max_size);
    if (database_start(database, folder) < 0)
        return error_set(ONCECACHE_E_STORE, "the store %s: %s", folder, error_message());
    size_t page_size = database->page_size;
    if (max_size < STORE_PAGES_MIN * page_size)
        return error_set(ONCECACHE_E_INVALID,
                         "the store %s has pages of %s, so store.max_size must be at least %s",
                         folder, size_readable(page_size).text,
                         size_readable(STORE_PAGES_MIN * page_size).text);
    if (database->map_limit < max_size)
        log_warning("the store cannot grow past %s, a quarter of the address-space limit "
                    "(ulimit -v); it keeps what it has",
                    size_readable(database->map_limit).text);
    *out = take(database);
    return ONCECACHE_OK;
}

void database_close(Database *database) {
    assert(database->readers[0] == 0 && database->readers[1] == 0);
    environment_close(database->environment);
    crash_guard_watch(NULL);
    folder_close(&database->folder);
    pthread_cond_destroy(&database->readers_gone);
    pthread_mutex_destroy(&database->lock);
    free(database);
}

size_t database_page_size(const Database *database) {
    return database->page_size;
}

uint64_t database_map_limit(const Database *database) {
    return database->map_limit;
}

static uint64_t growth_step(const Database *database) {
    return MAX(database->max_size / GROWTH_STEPS, GROWTH_PAGES_MIN * database->page_size);
}

void database_set_max_size(Database *database, uint64_t max_size) {
    max_size = MIN(max_size, database->map_limit);
    database->stale |= max_size != database->max_size;
    database->max_size = max_size;
    database->map_size = max_size - growth_step(database);
}

void database_grow_map(Database *database, bool past_max_size) {
    uint64_t grown = database->environment->map_size + growth_step(database);

    database->map_size = past_max_size ? grown : MIN(grown, database->max_size);
    database->stale = true;
}

Status database_measure(Database *database, DiskUse *disk, uint64_t *live_bytes) {
    AUTO(transaction_end) Transaction transaction = {0};

    *live_bytes = 0;
    TRY(folder_measure(&database->folder, disk));
    TRY(transaction_read(&transaction, database));
    for (Table table = 0; transaction.handle && table < TABLE_COUNT; table++) {
        MDB_stat used;
        TRY(transaction_check(
            &transaction,
            IN_LMDB(mdb_stat(transaction.handle, transaction.environment->tables[table], &used)),
            "measure"));
        *live_bytes +=
            (used.ms_branch_pages + used.ms_leaf_pages + used.ms_overflow_pages) * used.ms_psize;
    }
    if (*live_bytes > 2 * disk->file + GIB)
        crash_on_damage("its tables claim more pages than the file has");
    return ONCECACHE_OK;
}

static Status copy_write(Database *database) {
    int folder = database->folder.fd;
    AUTO(close)
    int fd = openat(folder, COMPACT_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    if (fd < 0)
        return error_from_errno("cannot make the copy");
    int result = IN_LMDB(mdb_env_copyfd2(database->environment->handle, fd, MDB_CP_COMPACT));
    if (lmdb_status(result, "copy") != ONCECACHE_OK)
        return ONCECACHE_E_STORE;
    if (fsync(fd) < 0 || renameat(folder, COMPACT_FILE, folder, DATA_FILE) < 0)
        return error_from_errno("cannot put the copy in place");
    return ONCECACHE_OK;
}

Status database_compact(Database *database) {
    if (database->stale)
        TRY(database_reopen(database, &(int){0}));

    Status status = copy_write(database);
    if (status < 0) {
        (void)unlinkat(database->folder.fd, COMPACT_FILE, 0);
        return status;
    }
    /* The environment still maps the replaced file, so it must be reopened before any write. */
    database->stale = true;
    database_set_max_size(database, database->max_size);
    if (fsync(database->folder.fd) < 0)
        return error_from_errno("cannot sync the store's folder");
    return database_reopen(database, &(int){0});
}

Status transaction_read(Transaction *transaction, Database *database) {
    assert(!thread_is_loop());
    pthread_mutex_lock(&database->lock);
    *transaction = (Transaction){database, database->environment, .epoch = database->epoch};
    database->readers[database->epoch]++;
    pthread_mutex_unlock(&database->lock);

    if (!transaction->environment)
        return ONCECACHE_OK;
    return transaction_check(transaction,
                             lmdb_begin(transaction->environment, MDB_RDONLY, &transaction->handle),
                             "read");
}

Status transaction_write(Transaction *transaction, Database *database) {
    *transaction = (Transaction){0};
    if (database->stale)
        TRY(database_reopen(database, &(int){0}));
    readers_await(database);

    *transaction = (Transaction){database, database->environment, .writes = true};
    return transaction_check(
        transaction, lmdb_begin(transaction->environment, 0, &transaction->handle), "write to");
}

/* After a failed write of its header, LMDB refuses even reads until it is opened again. */
static void database_recover(Database *database) {
    Environment *readable;
    MDB_txn *probe;
    int cause;

    if (lmdb_begin(database->environment, MDB_RDONLY, &probe) == MDB_SUCCESS)
        lmdb_abort(probe);
    else if (environment_open(&database->folder, database->map_size, false, &readable, &cause) >= 0)
        environment_replace(database, readable);
    else
        database->stale = true;
}

Status transaction_commit(Transaction *transaction) {
    assert(transaction->writes && transaction->handle);
    Database *database = transaction->database;
    int result = IN_LMDB(mdb_txn_commit(take(transaction->handle)));
    DiskUse disk;

    transaction_end(transaction);
    /* LMDB reports a short write as EIO. */
    if (result == EIO && folder_measure(&database->folder, &disk) >= 0 &&
        disk.free < 16 * database->page_size)
        result = ENOSPC;
    if (result > 0)
        database_recover(database);
    return transaction_check(transaction, result, "write to");
}

void transaction_end(Transaction *transaction) {
    Database *database = take(transaction->database);

    if (!database)
        return;
    if (transaction->handle)
        lmdb_abort(take(transaction->handle));
    if (transaction->writes)
        return;
    pthread_mutex_lock(&database->lock);
    assert(database->readers[transaction->epoch] > 0);
    if (--database->readers[transaction->epoch] == 0)
        pthread_cond_signal(&database->readers_gone);
    pthread_mutex_unlock(&database->lock);
}
