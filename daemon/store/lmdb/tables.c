/* Reading and writing the tables, within a transaction. */
#include <assert.h>
#include <endian.h>
#include <string.h>

#include "daemon/store/lmdb/crash.h"
#include "daemon/store/lmdb/environment.h"

#define NUMBERS_MAX 8
/* Larger than any record. A damaged length would otherwise send a reader through the whole map. */
#define VALUE_SIZE_MAX (4 * MIB)

/* Reads one byte of each page, so that an unreadable slice faults now and not in a later reader. */
static void slice_touch(Slice slice) {
    const volatile uint8_t *bytes = slice.data;

    for (size_t i = 0; i < slice.size; i += 4 * KIB)
        (void)bytes[i];
    if (slice.size > 0)
        (void)bytes[slice.size - 1];
}

/* For an argument of LMDB. A bad pointer is our bug, so it must fault outside the crash guard. */
static MDB_val value_of(Slice slice) {
    slice_touch(slice);
    return (MDB_val){.mv_size = slice.size, .mv_data = (void *)slice.data};
}

/* For a result of LMDB. A bad pointer is damage, so it must fault under the crash guard. */
static Slice slice_of(MDB_val value) {
    Slice slice = {value.mv_data, value.mv_size > VALUE_SIZE_MAX ? 0 : value.mv_size};

    crash_guard_enter();
    slice_touch(slice);
    crash_guard_leave();
    return slice;
}

static int slice_compare(Slice left, Slice right) {
    int order = memcmp(left.data, right.data, MIN(left.size, right.size));
    return order ? order : (left.size > right.size) - (left.size < right.size);
}

size_t transaction_page_size(const Transaction *transaction) {
    return transaction->environment ? transaction->environment->page_size : STORE_PAGE_SIZE_MIN;
}

size_t transaction_chunk_size(const Transaction *transaction) {
    return transaction_page_size(transaction) - PAGE_HEADER_SIZE;
}

Status table_get(Transaction *transaction, Table table, Slice key, Slice *value) {
    MDB_val wanted = value_of(key), found = {0};
    int result = MDB_NOTFOUND;

    if (transaction->handle)
        result = IN_LMDB(
            mdb_get(transaction->handle, transaction->environment->tables[table], &wanted, &found));
    *value = slice_of(found);
    return transaction_check(transaction, result, "read");
}

static int cursor_seek(MDB_txn *handle, MDB_dbi table, MDB_val *key, MDB_val *value) {
    MDB_cursor *cursor;
    int result = mdb_cursor_open(handle, table, &cursor);

    if (result != MDB_SUCCESS)
        return result;
    result = mdb_cursor_get(cursor, key, value, key->mv_size > 0 ? MDB_SET_RANGE : MDB_FIRST);
    mdb_cursor_close(cursor);
    return result;
}

Status table_seek(Transaction *transaction, Table table, Slice *key, Slice *value) {
    MDB_val wanted = value_of(*key), found = {0};

    if (!transaction->handle)
        return ONCECACHE_MISS;
    MDB_dbi handle = transaction->environment->tables[table];
    int result = IN_LMDB(cursor_seek(transaction->handle, handle, &wanted, &found));
    /* A walk through a table that is out of order might never end. */
    if (result == MDB_SUCCESS && (wanted.mv_size == 0 || wanted.mv_size > TABLE_KEY_MAX ||
                                  slice_compare(slice_of(wanted), *key) < 0))
        crash_on_damage("a table's keys are out of order");
    *key = slice_of(wanted);
    *value = slice_of(found);
    return transaction_check(transaction, result, "read");
}

Status table_next(Transaction *transaction, Table table, Position *position, Slice *value) {
    assert(position->size <= TABLE_KEY_MAX);
    /* The smallest key that follows another is that key with a zero byte appended. */
    Slice key = {position->bytes, position->size + (position->size > 0)};

    position->bytes[position->size] = 0;
    Status status = table_seek(transaction, table, &key, value);
    if (status == ONCECACHE_OK) {
        memmove(position->bytes, key.data, key.size);
        position->size = key.size;
    }
    return status;
}

Status table_delete(Transaction *transaction, Table table, Slice key) {
    assert(transaction->writes && transaction->handle);
    MDB_val wanted = value_of(key);
    MDB_dbi handle = transaction->environment->tables[table];

    return transaction_check(
        transaction, IN_LMDB(mdb_del(transaction->handle, handle, &wanted, NULL)), "write to");
}

Status table_delete_found(Transaction *transaction, Table table, Slice key) {
    assert(key.size <= TABLE_KEY_MAX);
    uint8_t copy[TABLE_KEY_MAX];

    /* The key may lie in a page that deleting changes. */
    Status status =
        table_delete(transaction, table, (Slice){memcpy(copy, key.data, key.size), key.size});
    if (status == ONCECACHE_MISS)
        crash_on_damage("a key that a table lists cannot be found in it");
    return status;
}

Status table_put(Transaction *transaction, Table table, Slice key, Slice value) {
    assert(transaction->writes && transaction->handle);
    MDB_val name = value_of(key), content = value_of(value);
    MDB_dbi handle = transaction->environment->tables[table];
    /* Chunks come in the order of their keys, and appending leaves their pages full. */
    unsigned flags = table == TABLE_CHUNKS ? MDB_APPEND : 0;

    return transaction_check(transaction,
                             IN_LMDB(mdb_put(transaction->handle, handle, &name, &content, flags)),
                             "write to");
}

Status table_get_numbers(Transaction *transaction, Table table, Slice key, uint64_t *numbers,
                         size_t count) {
    Slice value;

    memset(numbers, 0, count * sizeof *numbers);
    Status status = table_get(transaction, table, key, &value);
    if (status != ONCECACHE_OK)
        return status;
    if (value.size > 0)
        memcpy(numbers, value.data, MIN(value.size, count * sizeof *numbers));
    for (size_t i = 0; i < count; i++)
        numbers[i] = be64toh(numbers[i]);
    return ONCECACHE_OK;
}

Status table_put_numbers(Transaction *transaction, Table table, Slice key, const uint64_t *numbers,
                         size_t count) {
    uint64_t row[NUMBERS_MAX];

    assert(count <= NUMBERS_MAX);
    for (size_t i = 0; i < count; i++)
        row[i] = htobe64(numbers[i]);
    return table_put(transaction, table, key, (Slice){row, count * sizeof *row});
}
