/*
 * Opens LMDB on the data file, and turns LMDB's results into statuses.
 *
 * Opening maps the file, checks the sizes in its header, and opens each table. The hard part is to
 * tell a damaged file, which is set aside, from a host that lacks memory or disk, where the store
 * must be kept. LMDB gives ENOMEM or EINVAL for both, so they count as damage only if this process
 * could have opened a sound file.
 */
#include "daemon/store/lmdb/environment.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/runtime/allocate.h"
#include "daemon/store/lmdb/crash.h"

/* A file may end a little before its last page, if that page was freed before it was written. */
#define UNWRITTEN_TAIL_MAX (64 * MIB)
/* More than mdb_env_open() allocates, which is about 3 MiB. */
#define OPEN_HEAP_SIZE (16 * MIB)
#define MAP_GRANULE (64 * KIB)

static const char *const table_names[TABLE_COUNT] = {"meta",   "entries", "chunks", "garbage",
                                                     "ledger", "ranks",   "totals"};

Status lmdb_status(int result, const char *action) {
    char cause[128];

    if (result == MDB_SUCCESS)
        return ONCECACHE_OK;
    if (result == MDB_NOTFOUND)
        return ONCECACHE_MISS;
    /* Positive results are errno values, and mdb_strerror() is not thread-safe for those. */
    error_format(0, "cannot %s the store: %s", action,
                 result > 0 ? strerror_r(result, cause, sizeof cause) : mdb_strerror(result));
    switch (result) {
    case MDB_MAP_FULL:
        return STATUS_MAP_FULL;
    /* These come from a failed write, a limit or a wrong argument, and not from the file. */
    case MDB_PANIC:
    case MDB_TXN_FULL:
    case MDB_DBS_FULL:
    case MDB_BAD_DBI:
    case MDB_BAD_VALSIZE:
        return ONCECACHE_E_STORE;
    default:
        return result > 0 ? ONCECACHE_E_STORE : STATUS_DAMAGED;
    }
}

Status transaction_check(Transaction *transaction, int result, const char *action) {
    /* After an error such as ENOMEM, LMDB answers BAD_TXN to every call in that transaction. */
    if (result == MDB_BAD_TXN && transaction->error)
        result = transaction->error;
    Status status = lmdb_status(result, action);

    if (status == STATUS_DAMAGED)
        crash_on_damage(error_message());
    if (status < 0 && !transaction->error)
        transaction->error = result;
    return status;
}

int lmdb_begin(const Environment *environment, unsigned flags, MDB_txn **handle) {
    return IN_LMDB(mdb_txn_begin(environment->handle, NULL, flags, handle));
}

void lmdb_abort(MDB_txn *handle) {
    crash_guard_enter();
    mdb_txn_abort(handle);
    crash_guard_leave();
}

static int tables_open(Environment *environment) {
    MDB_txn *transaction;
    int result = mdb_txn_begin(environment->handle, NULL, environment->writable ? 0 : MDB_RDONLY,
                               &transaction);

    if (result != MDB_SUCCESS)
        return result;
    for (Table table = 0; table < TABLE_COUNT && result == MDB_SUCCESS; table++) {
        unsigned flags = 0;
        result = mdb_dbi_open(transaction, table_names[table],
                              environment->writable ? MDB_CREATE : 0, &environment->tables[table]);
        if (result == MDB_SUCCESS)
            result = mdb_dbi_flags(transaction, environment->tables[table], &flags);
        if (flags != 0)
            result = MDB_INCOMPATIBLE;
    }
    if (result == MDB_SUCCESS)
        return mdb_txn_commit(transaction);
    mdb_txn_abort(transaction);
    return result;
}

/* Whether the process has the address space and the heap that opening a sound file needs. */
static bool memory_suffices(uint64_t map_size) {
    void *map = mmap(NULL, map_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    void *volatile heap = malloc(OPEN_HEAP_SIZE);
    bool suffices = map != MAP_FAILED && heap;

    free(heap);
    if (map != MAP_FAILED)
        munmap(map, map_size);
    return suffices;
}

/* LMDB trusts the sizes in the file's header, so they are checked here. */
static int header_check(Environment *environment, uint64_t file_size) {
    MDB_envinfo info;
    MDB_stat statistics;
    int fd;

    mdb_env_info(environment->handle, &info);
    mdb_env_stat(environment->handle, &statistics);
    mdb_env_get_fd(environment->handle, &fd);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    size_t size = environment->page_size = statistics.ms_psize;
    if (size < 4 * KIB || size > 32 * KIB || (size & (size - 1)) ||
        info.me_last_pgno > (file_size + UNWRITTEN_TAIL_MAX) / size)
        return MDB_INVALID;
    return MDB_SUCCESS;
}

/*
 * MDB_WRITEMAP would turn a full disk into SIGBUS, and MDB_NOSYNC could corrupt the store. LMDB's
 * lock file is a writable mapping too, hence MDB_NOLOCK.
 */
static int handle_open(Environment *environment, const char *path, uint64_t file_size) {
    unsigned flags =
        MDB_NOSUBDIR | MDB_NOLOCK | MDB_NOTLS | (environment->writable ? 0 : MDB_RDONLY);
    int result = mdb_env_create(&environment->handle);

    if (result != MDB_SUCCESS)
        return result;
    mdb_env_set_maxdbs(environment->handle, TABLE_COUNT);
    mdb_env_set_mapsize(environment->handle, environment->map_size);
    result = mdb_env_open(environment->handle, path, flags, 0600);
    /* A damaged header can ask for an absurd map or page size. */
    if ((result == ENOMEM || result == EINVAL) && memory_suffices(environment->map_size))
        return MDB_INVALID;
    if (result == MDB_SUCCESS)
        result = header_check(environment, file_size);
    return result == MDB_SUCCESS ? tables_open(environment) : result;
}

Status environment_open(const Folder *folder, uint64_t map_size, bool writable, Environment **out,
                        int *cause) {
    AUTO(environment_close) Environment *environment = NEW(Environment);
    char path[PATH_MAX];
    DiskUse disk;

    *cause = 0;
    TRY(path_format(path, "%s/" DATA_FILE, folder->path));
    TRY(folder_measure(folder, &disk));
    if (writable && folder_mark_format(folder) < 0) {
        *cause = errno;
        return ONCECACHE_E_STORE;
    }
    environment->writable = writable;
    /* The file may be larger than a limit that was lowered since. */
    environment->map_size = MAX(map_size / MAP_GRANULE * MAP_GRANULE, disk.file);

    int result = IN_LMDB(handle_open(environment, path, disk.file));
    *cause = MAX(result, 0);
    TRY(lmdb_status(result == MDB_NOTFOUND ? ENOENT : result, "open"));
    /* A new file's name must be on disk before a publish into it counts as durable. */
    if (writable && disk.file == 0)
        (void)fsync(folder->fd);
    *out = take(environment);
    return ONCECACHE_OK;
}

void environment_close(Environment *environment) {
    if (environment && environment->handle) {
        crash_guard_enter();
        mdb_env_close(environment->handle);
        crash_guard_leave();
    }
    free(environment);
}
