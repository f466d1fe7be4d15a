/* Saving and loading entries, on a real LMDB environment. */
#include "daemon/runtime/allocate.h"
#include "daemon/store/format/records.h"
#include "daemon/store/fsck.h"
#include "daemon/store/load.h"
#include "daemon/store/memory_budget.h"
#include "daemon/store/save.h"
#include "proto/message.h"
#include "tests/unit/suites.h"

#define STORE_SIZE (128 * MIB)

static const char *folder;
static Database *database;
static Batch batch;

static void set_up(void) {
    folder = scratch_folder();
    assert_ok(database_open(folder, STORE_SIZE, &database));
    batch.codec = codec_new();
    batch.evictor = (Evictor){.database = database, .protected_from = UINT64_MAX};
    settings_init(&batch.evictor.settings);
    batch.evictor.settings.store_max_size = STORE_SIZE;
}

static void tear_down(void) {
    for (Eviction *eviction; (eviction = batch.evictor.evictions); free(eviction))
        batch.evictor.evictions = eviction->next;
    codec_free(batch.codec);
    database_close_cleanup(&database);
}

/* An executable that does not compress, and differs with `version`. */
static Entry *entry_of(uint8_t key_byte, size_t size, uint8_t version) {
    AUTO(free) uint32_t *words = allocate(size / 4 + 1, 4);
    Address address = {{"uid:1"}, {key_byte}};
    uint8_t digest[DIGEST_SIZE], id[ONCECACHE_ID_SIZE] = {version};
    Pb__Part part = PB__PART__INIT;
    Pb__Key key = PB__KEY__INIT;
    Pb__Entry info = PB__ENTRY__INIT, *copy;
    unsigned short seed[3] = {key_byte, version};

    for (size_t i = 0; i <= size / 4; i++)
        words[i] = (uint32_t)jrand48(seed);
    assert_ok(digest_of(words, size, digest));
    part.name = ONCECACHE_EXECUTABLE;
    part.size = size;
    part.sha256 = bytes_view(digest, sizeof digest);
    key.digest = bytes_view(address.digest, DIGEST_SIZE);
    info.key = &key;
    info.id = bytes_view(id, sizeof id);
    info.parts = (Pb__Part *[]){&part};
    info.n_parts = 1;
    assert_ok(message_clone(&info, &copy));

    Entry *entry = entry_new(&address, copy);
    assert_ok(payload_new(&entry->required));
    assert_ok(payload_append(entry->required, words, size));
    assert_ok(payload_seal(entry->required));
    return entry;
}

static Status save(const Entry *entry) {
    TRY(batch_begin(&batch));
    TRY(entry_save(&batch, entry));
    return batch_commit(&batch);
}

static void collect(void) {
    ck_assert_int_eq(eviction_collect(&batch.evictor), ONCECACHE_MISS);
}

static bool table_is_empty(Table table) {
    AUTO(transaction_end) Transaction transaction = {0};

    assert_ok(transaction_read(&transaction, database));
    return table_seek(&transaction, table, &(Slice){"", 1}, &(Slice){0}) == ONCECACHE_MISS;
}

static void assert_loads(const Entry *entry) {
    AUTO(payload_unref) Payload *payload = NULL;

    assert_ok(entry_load_required(database, entry, &payload));
    ck_assert_uint_eq(payload->size, entry->required->size);
    ck_assert(memcmp(payload->data, entry->required->data, payload->size) == 0);
}

static const size_t sizes[] = {0,           1, 4070, 4080, CODEC_FRAME_SIZE, CODEC_FRAME_SIZE + 1,
                               20 * MIB + 5};

START_TEST(entry_survives_a_reopen) {
    AUTO(entry_unref) Entry *entry = entry_of(1, sizes[_i], 1);

    assert_ok(save(entry));
    database_close(database);
    assert_ok(database_open(folder, STORE_SIZE, &database));
    assert_loads(entry);
}

START_TEST(replacing_and_removing_leave_nothing_behind) {
    AUTO(entry_unref) Entry *first = entry_of(1, MIB, 1);
    AUTO(entry_unref) Entry *second = entry_of(1, MIB, 2);
    AUTO(entry_unref) Entry *tombstone = entry_new(&first->address, NULL);

    assert_ok(save(first));
    assert_ok(save(second));
    collect();
    assert_loads(second);
    ck_assert_int_eq(entry_load_required(database, first, &(Payload *){NULL}), ONCECACHE_MISS);
    ck_assert_int_ge(save(tombstone), 0);
    ck_assert(!table_is_empty(TABLE_CHUNKS));
    collect();
    ck_assert(table_is_empty(TABLE_CHUNKS) && table_is_empty(TABLE_GARBAGE));
}

START_TEST(write_that_stops_halfway_shows_nothing_and_is_reclaimed) {
    AUTO(entry_unref) Entry *entry = entry_of(1, 20 * MIB, 1);

    assert_ok(batch_begin(&batch));
    assert_ok(entry_save(&batch, entry));
    transaction_end(&batch.transaction);
    ck_assert(table_is_empty(TABLE_ENTRIES) && !table_is_empty(TABLE_CHUNKS));
    collect();
    ck_assert(table_is_empty(TABLE_CHUNKS));
}

START_TEST(record_under_another_address_is_damaged) {
    AUTO(entry_unref) Entry *entry = entry_of(1, 100, 1);
    AUTO(transaction_end) Transaction transaction = {0};
    uint8_t moved_key[6 + DIGEST_SIZE] = "uid:2\0\1", moved_value[1000];
    Slice value;

    assert_ok(save(entry));
    assert_ok(transaction_write(&transaction, database));
    assert_ok(table_seek(&transaction, TABLE_ENTRIES, &(Slice){"", 1}, &value));
    value.data = memcpy(moved_value, value.data, value.size);
    assert_ok(table_put(&transaction, TABLE_ENTRIES, SLICE_OF(moved_key), value));
    assert_fails(record_get(&transaction, &(Address){{"uid:2"}, {1}}, &(Pb__Record *){NULL}),
                 STATUS_DAMAGED, "fails its digest");
}

START_TEST(long_record_is_stored_compressed_and_charged_as_such) {
    AUTO(entry_unref) Entry *entry = entry_of(1, 100, 1);
    AUTO(message_free) Pb__Record *record = NULL;
    AUTO(transaction_end) Transaction transaction = {0};
    Slice value;
    UsageRow row;

    entry->info->key->name = memset(allocate(1, 3001), 'n', 3000);
    assert_ok(save(entry));
    assert_ok(transaction_read(&transaction, database));
    assert_ok(table_seek(&transaction, TABLE_ENTRIES, &(Slice){"", 1}, &value));
    ck_assert_uint_lt(value.size, 300);
    assert_ok(record_get(&transaction, &entry->address, &record));
    ck_assert_str_eq(record->entry->key->name, entry->info->key->name);
    assert_ok(usage_get(&transaction, &entry->address, &row));
    ck_assert_uint_eq(row.base_bytes,
                      record_usage(record, database_page_size(database)).base_bytes);
    ck_assert_uint_lt(row.base_bytes, 2000);
}

static uint64_t fsck(bool repair) {
    uint64_t faults;

    assert_ok(store_fsck(&batch, repair, &faults));
    return faults;
}

/* Each table in turn loses its first row. */
START_TEST(fsck_finds_and_repairs_a_lost_row) {
    static const Table tables[] = {TABLE_ENTRIES, TABLE_USAGE, TABLE_EVICTION_INDEX, TABLE_TOTALS};
    AUTO(entry_unref) Entry *first = entry_of(1, 10000, 1);
    AUTO(entry_unref) Entry *second = entry_of(2, 10000, 1);
    Position position = {0};
    Totals totals;

    assert_ok(save(first));
    assert_ok(save(second));
    ck_assert_uint_eq(fsck(false), 0);
    assert_ok(batch_begin(&batch));
    assert_ok(table_next(&batch.transaction, tables[_i], &position, &(Slice){0}));
    assert_ok(table_delete(&batch.transaction, tables[_i], position_key(&position)));
    assert_ok(batch_commit(&batch));

    ck_assert_uint_gt(fsck(false), 0);
    ck_assert_uint_gt(fsck(true), 0);
    ck_assert_uint_eq(fsck(false), 0);
    assert_loads(second);

    /* Whatever is left can be evicted, down to the last chunk. */
    batch.evictor.protected_from = UINT64_MAX;
    batch.evictor.settings.store_max_size_per_user = 1;
    ck_assert_int_ge(eviction_keep_quotas(&batch.evictor), 0);
    collect();
    ck_assert(table_is_empty(TABLE_ENTRIES) && table_is_empty(TABLE_CHUNKS));
    assert_ok(batch_begin(&batch));
    assert_ok(totals_get(&batch.transaction, &first->address.space, &totals));
    transaction_end(&batch.transaction);
    ck_assert_uint_eq(totals.entries + totals.stored_bytes, 0);
}

START_TEST(priority_is_time_saved_for_each_byte_above_the_clock) {
    const uint64_t second = 1000000000;
    Priority plain = gdsf_priority(0, 0, second, MIB);

    ck_assert_uint_gt(gdsf_priority(0, 0, 2 * second, MIB), plain);
    ck_assert_uint_gt(gdsf_priority(0, 1, second, MIB), plain);
    ck_assert_uint_lt(gdsf_priority(0, 0, second, 2 * MIB), plain);
    ck_assert_uint_gt(gdsf_priority(plain, 0, 0, GIB), plain);
    ck_assert_uint_eq(gdsf_priority(0, 0, UINT64_MAX, 1),
                      gdsf_priority(0, 0, second * 3600 * 4, 1));
}

START_TEST(memory_is_checked_before_a_job_can_take_what_is_free) {
    MemoryBudget budget = {.cgroup_limit = GIB, .cgroup_free = 160 * MIB, .shared = true};

    ck_assert_uint_eq(memory_budget_check_ms(&budget, 100 * MIB), 10);
    ck_assert_uint_eq(memory_budget_check_ms(&budget, MIB), 200);
    budget.cgroup_free = 0;
    ck_assert_uint_eq(memory_budget_check_ms(&budget, 100 * MIB), 2);
    budget.shared = false;
    ck_assert_uint_eq(memory_budget_check_ms(&budget, 100 * MIB), 200);
}

void store_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, entry_survives_a_reopen, 0, COUNT_OF(sizes));
    tcase_add_test(tests, replacing_and_removing_leave_nothing_behind);
    tcase_add_test(tests, write_that_stops_halfway_shows_nothing_and_is_reclaimed);
    tcase_add_test(tests, record_under_another_address_is_damaged);
    tcase_add_test(tests, long_record_is_stored_compressed_and_charged_as_such);
    tcase_add_loop_test(tests, fsck_finds_and_repairs_a_lost_row, 0, 4);
    tcase_add_test(tests, priority_is_time_saved_for_each_byte_above_the_clock);
    tcase_add_test(tests, memory_is_checked_before_a_job_can_take_what_is_free);
}
