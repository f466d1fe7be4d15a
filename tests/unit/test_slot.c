/* The rules across hosts, and a seeded simulation of hosts that race, stall and die. */
#include "daemon/fleet/rules/slot.h"
#include "proto/message.h"
#include "tests/unit/suites.h"

#define TTL_MS 1000
#define HOSTS 6

typedef struct Host {
    EntryId lease, id;
    ObservedLease observed;
    uint64_t clock_offset;
    Pb__Entry entry;
    Pb__Record record;
} Host;

static Host hosts[HOSTS];
static Pb__Slot *slot;
static uint64_t now, written_at;
static bool engine_tells_age;

static void fleet_reset(void) {
    Pb__Slot empty = PB__SLOT__INIT;

    message_free(slot);
    assert_ok(message_clone(&empty, &slot));
    now = written_at = 0;
    engine_tells_age = false;
    for (size_t i = 0; i < HOSTS; i++) {
        Host *host = &hosts[i];
        *host = (Host){{{1, (uint8_t)i}}, {{2, (uint8_t)i}}, .clock_offset = i * 3600000};
        pb__entry__init(&host->entry);
        pb__record__init(&host->record);
        host->entry.id = bytes_view(&host->id, sizeof host->id);
        host->record.entry = &host->entry;
    }
}

static SlotOutcome transact(Host *host, SlotRequest request) {
    Clocks clocks = {now + host->clock_offset, now + host->clock_offset,
                     engine_tells_age ? now - written_at : 0};
    SlotDecision decision;
    Pb__Slot *next;

    pb__holder__init(&request.holder);
    request.holder.token = request.holder.daemon = bytes_view(&host->lease, sizeof host->lease);
    request.holder.ttl_ms = TTL_MS;
    request.token = request.token ? request.token : "";
    slot_decide(slot, &request, clocks, &host->observed, &decision);
    if (decision.outcome != OUTCOME_BUSY)
        host->observed = (ObservedLease){0};
    if (decision.write) {
        assert_ok(message_clone(&decision.slot, &next));
        message_free(slot);
        slot = next;
        written_at = now;
    }
    return decision.outcome;
}

static SlotOutcome request_lease(size_t host, LeaseOp lease_op) {
    return transact(&hosts[host], (SlotRequest){.wants_entry = true, .lease_op = lease_op});
}

static SlotOutcome upload(size_t host) {
    return transact(&hosts[host],
                    (SlotRequest){.upload = &hosts[host].record, .lease_op = LEASE_OP_RELEASE});
}

START_TEST(lease_expires_by_the_waiters_clock_or_the_engines) {
    fleet_reset();
    ck_assert_int_eq(request_lease(0, LEASE_OP_ACQUIRE), OUTCOME_HELD);
    for (int renewal = 0; renewal < 5; renewal++, now += TTL_MS - 1) {
        ck_assert_int_eq(request_lease(0, LEASE_OP_RENEW), OUTCOME_HELD);
        ck_assert_int_eq(request_lease(1, LEASE_OP_ACQUIRE), OUTCOME_BUSY);
    }
    ck_assert_int_eq(request_lease(1, LEASE_OP_ACQUIRE), OUTCOME_BUSY);
    now++;
    ck_assert_int_eq(request_lease(2, LEASE_OP_ACQUIRE), OUTCOME_BUSY);
    ck_assert_int_eq(request_lease(1, LEASE_OP_ACQUIRE), OUTCOME_HELD);
    ck_assert_int_eq(request_lease(0, LEASE_OP_RENEW), OUTCOME_BUSY);

    ck_assert_int_eq(request_lease(2, LEASE_OP_ACQUIRE), OUTCOME_BUSY);
    engine_tells_age = true;
    now += TTL_MS;
    ck_assert_int_eq(request_lease(3, LEASE_OP_ACQUIRE), OUTCOME_DIED);
    ck_assert_int_eq(request_lease(2, LEASE_OP_ACQUIRE), OUTCOME_DIED);
    ck_assert_int_eq(request_lease(4, LEASE_OP_ACQUIRE), OUTCOME_HELD);
}

START_TEST(failure_reaches_a_slow_waiter_and_no_latecomer) {
    fleet_reset();
    ck_assert_int_eq(request_lease(0, LEASE_OP_ACQUIRE), OUTCOME_HELD);
    ck_assert_int_eq(request_lease(1, LEASE_OP_WAIT), OUTCOME_BUSY);
    transact(&hosts[0], (SlotRequest){.lease_op = LEASE_OP_RELEASE, .failure = "no"});
    ck_assert_int_eq(request_lease(2, LEASE_OP_ACQUIRE), OUTCOME_HELD);
    ck_assert_int_eq(request_lease(1, LEASE_OP_WAIT), OUTCOME_FAILED);
}

START_TEST(tombstone_stops_an_upload_until_it_expires) {
    SlotRequest rejection = {0};

    fleet_reset();
    tombstones_add(&rejection.tombstones, hosts[0].id.bytes);
    transact(&hosts[0], rejection);
    now += TOMBSTONE_MS - 1;
    ck_assert_int_eq(upload(0), OUTCOME_TOMBSTONED);
    now++;
    ck_assert_int_eq(upload(0), OUTCOME_STORED);
    ck_assert_uint_eq(slot->n_tombstones, 0);

    hosts[1].entry.token = "again";
    ck_assert_int_eq(upload(1), OUTCOME_STORED);
    ck_assert_int_eq(upload(0), OUTCOME_FOUND);
    ck_assert(bytes_equal(slot->tombstones[0]->id, hosts[0].entry.id));
}

START_TEST(stale_rejection_spares_the_new_entry) {
    fleet_reset();
    ck_assert_int_eq(upload(1), OUTCOME_STORED);
    for (uint8_t i = 0; i < 3 * TOMBSTONES_MAX; i++) {
        SlotRequest rejection = {.wants_entry = true};
        tombstones_add(&rejection.tombstones, (uint8_t[ONCECACHE_ID_SIZE]){3, i});
        ck_assert_int_eq(transact(&hosts[0], rejection), OUTCOME_FOUND);
    }
    ck_assert_uint_eq(slot->n_tombstones, TOMBSTONES_MAX);
}

/* A lease is never taken from a host that has renewed it within the ttl, and one publish wins. */
START_TEST(hosts_race_stall_and_die) {
    unsigned seed = (unsigned)_i;
    bool compiling[HOSTS] = {false}, done[HOSTS] = {false};
    size_t holder = HOSTS, stored = 0, left = HOSTS;
    uint64_t renewed_at = 0;

    fleet_reset();
    engine_tells_age = _i % 2;
    for (size_t step = 0; left > 0; step++, now += (uint64_t)rand_r(&seed) % (TTL_MS / 3)) {
        size_t i = (size_t)rand_r(&seed) % HOSTS;
        int dice = compiling[i] ? rand_r(&seed) % 8 : -1;
        ck_assert_uint_lt(step, 10000);
        if (done[i])
            continue;
        SlotOutcome outcome =
            dice == 0   ? OUTCOME_DIED
            : dice == 1 ? upload(i)
                        : request_lease(i, compiling[i] ? LEASE_OP_RENEW : LEASE_OP_ACQUIRE);
        if (outcome == OUTCOME_HELD) {
            ck_assert(stored == 0 &&
                      (holder == i || holder == HOSTS || now - renewed_at >= TTL_MS));
            compiling[holder = i] = true;
            renewed_at = now;
        }
        stored += outcome == OUTCOME_STORED;
        done[i] = outcome != OUTCOME_HELD && outcome != OUTCOME_BUSY;
        left -= done[i];
    }
    ck_assert_uint_le(stored, 1);
}

void slot_tests(TCase *tests) {
    tcase_add_test(tests, lease_expires_by_the_waiters_clock_or_the_engines);
    tcase_add_test(tests, failure_reaches_a_slow_waiter_and_no_latecomer);
    tcase_add_test(tests, tombstone_stops_an_upload_until_it_expires);
    tcase_add_test(tests, stale_rejection_spares_the_new_entry);
    tcase_add_loop_test(tests, hosts_race_stall_and_die, 0, 40);
}
