/* The lease table and the rejections, a rule at a time, with simulated time. */
#include "daemon/cache/leases.h"
#include "daemon/cache/rejections.h"
#include "tests/unit/suites.h"

#define TTL UINT64_C(10000)
#define NEVER UINT64_MAX
#define NONE (-1)

static const Address address = {{"uid:1"}, {1}};
static Claim claims[4];
static int verdicts[COUNT_OF(claims)];
static const char *last_message;

static void on_verdict(Claim *claim, LeaseVerdict verdict, const char *message) {
    verdicts[claim - claims] = (int)verdict;
    last_message = message;
}

static LeaseTable table = {.ttl = TTL, .on_verdict = on_verdict};

/* Checks what each claim has been told since the last check. */
#define assert_verdicts(...)                                                                       \
    do {                                                                                           \
        const int expected[] = {__VA_ARGS__};                                                      \
        for (size_t claim = 0; claim < COUNT_OF(claims); claim++)                                  \
            ck_assert_int_eq(verdicts[claim], expected[claim]);                                    \
        memset(verdicts, NONE, sizeof verdicts);                                                   \
    } while (0)

/* Claim 0 holds, and the others wait. */
static void set_up(void) {
    memset(verdicts, NONE, sizeof verdicts);
    for (size_t i = 0; i < COUNT_OF(claims); i++)
        leases_request(&table, &claims[i], &address, 0, NEVER, false);
    assert_verdicts(VERDICT_LEASE, NONE, NONE, NONE);
}

static void tear_down(void) {
    for (size_t i = 0; i < COUNT_OF(claims); i++)
        leases_drop(&table, &claims[i], 0);
    ck_assert_ptr_null(table.leases);
}

START_TEST(publish_wakes_all) {
    leases_published(&table, &address);
    assert_verdicts(NONE, VERDICT_PUBLISHED, VERDICT_PUBLISHED, VERDICT_PUBLISHED);
}

START_TEST(second_death_in_a_row_passes_all) {
    leases_drop(&table, &claims[0], 1);
    assert_verdicts(NONE, VERDICT_LEASE, NONE, NONE);
    leases_drop(&table, &claims[1], 2);
    assert_verdicts(NONE, NONE, VERDICT_HOLDERS_DIED, VERDICT_HOLDERS_DIED);
}

START_TEST(giving_up_breaks_a_row_of_deaths) {
    leases_drop(&table, &claims[0], 1);
    leases_give_up(&table, &claims[1], 2);
    leases_drop(&table, &claims[2], 3);
    assert_verdicts(NONE, VERDICT_LEASE, VERDICT_LEASE, VERDICT_LEASE);
}

START_TEST(failure_passes_all_with_its_message) {
    leases_fail(&table, &claims[0], "no such op");
    assert_verdicts(NONE, VERDICT_HOLDER_FAILED, VERDICT_HOLDER_FAILED, VERDICT_HOLDER_FAILED);
    ck_assert_str_eq(last_message, "no such op");
}

START_TEST(renewals_keep_a_lease_for_an_hour_and_silence_ends_it) {
    uint64_t now = 0;

    for (; now < 3600000; now += TTL / 2) {
        leases_tick(&table, now);
        leases_renew(&claims[0], now);
    }
    leases_tick(&table, now + TTL / 2 - 1);
    assert_verdicts(NONE, NONE, NONE, NONE);
    leases_tick(&table, now + TTL / 2);
    assert_verdicts(VERDICT_EXPIRED, VERDICT_LEASE, NONE, NONE);
    /* Waking up, the old holder ends nothing. */
    leases_fail(&table, &claims[0], "late");
    leases_give_up(&table, &claims[0], now);
    assert_verdicts(NONE, NONE, NONE, NONE);
}

START_TEST(time_that_the_daemon_lost_is_not_held_against_a_holder) {
    leases_extend(&table, 5 * TTL);
    leases_tick(&table, 5 * TTL);
    assert_verdicts(NONE, NONE, NONE, NONE);
}

START_TEST(time_that_the_daemon_lost_is_not_held_against_a_waiter) {
    leases_drop(&table, &claims[2], 0);
    leases_drop(&table, &claims[3], 0);
    leases_request(&table, &claims[2], &address, 0, 10, false);
    /* This one asks once the stall is over, but before the tick. */
    leases_request(&table, &claims[3], &address, 5 * TTL, 5 * TTL + 5, false);
    leases_extend(&table, 5 * TTL);
    leases_tick(&table, 5 * TTL);
    assert_verdicts(NONE, NONE, NONE, NONE);
    leases_tick(&table, 5 * TTL + 5);
    assert_verdicts(NONE, NONE, NONE, VERDICT_DEADLINE);
    leases_tick(&table, 5 * TTL + 10);
    assert_verdicts(NONE, NONE, VERDICT_DEADLINE, NONE);
}

START_TEST(waiter_passes_at_its_deadline_or_at_once) {
    leases_drop(&table, &claims[3], 0);
    leases_request(&table, &claims[3], &address, 5, 5, false);
    assert_verdicts(NONE, NONE, NONE, VERDICT_NO_WAIT);
    leases_request(&table, &claims[3], &address, 5, 100, false);
    leases_tick(&table, 99);
    assert_verdicts(NONE, NONE, NONE, NONE);
    leases_tick(&table, 100);
    assert_verdicts(NONE, NONE, NONE, VERDICT_DEADLINE);
}

START_TEST(former_waiters_hold_back_for_the_holder) {
    bool holder_returns = _i;

    tear_down();
    memset(verdicts, NONE, sizeof verdicts);
    leases_request(&table, &claims[1], &address, 0, NEVER, true);
    leases_request(&table, &claims[2], &address, 1, NEVER, false);
    if (holder_returns) {
        ck_assert(leases_resume(&table, &claims[0], &address, 2));
        ck_assert(!leases_resume(&table, &claims[3], &address, 2));
    }
    leases_tick(&table, LEASE_HOLD_BACK_MS - 1);
    assert_verdicts(NONE, NONE, NONE, NONE);
    leases_tick(&table, LEASE_HOLD_BACK_MS);
    assert_verdicts(NONE, holder_returns ? NONE : VERDICT_LEASE, NONE, NONE);
}

START_TEST(namespaces_do_not_share_a_lease) {
    leases_drop(&table, &claims[3], 0);
    leases_request(&table, &claims[3], &(Address){{"uid:2"}, {1}}, 0, NEVER, false);
    assert_verdicts(NONE, NONE, NONE, VERDICT_LEASE);
}

START_TEST(two_rejections_in_ten_minutes_bar_a_key_for_ten) {
    const uint64_t window = 600000;
    Rejections rejections = {0};

    rejections_record(&rejections, &address, (uint8_t[ONCECACHE_ID_SIZE]){1}, 0);
    ck_assert(!rejections_block(&rejections, &address, 1));
    rejections_record(&rejections, &address, (uint8_t[ONCECACHE_ID_SIZE]){2}, window);
    ck_assert(!rejections_block(&rejections, &address, window));
    rejections_record(&rejections, &address, (uint8_t[ONCECACHE_ID_SIZE]){3}, 2 * window - 1);
    ck_assert(rejections_block(&rejections, &address, 3 * window - 2));
    ck_assert(!rejections_block(&rejections, &(Address){{"uid:1"}, {2}}, 2 * window));
    ck_assert(!rejections_block(&rejections, &address, 3 * window - 1));
    rejections_clear(&rejections);
}

void lease_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, publish_wakes_all);
    tcase_add_test(tests, second_death_in_a_row_passes_all);
    tcase_add_test(tests, giving_up_breaks_a_row_of_deaths);
    tcase_add_test(tests, failure_passes_all_with_its_message);
    tcase_add_test(tests, renewals_keep_a_lease_for_an_hour_and_silence_ends_it);
    tcase_add_test(tests, time_that_the_daemon_lost_is_not_held_against_a_holder);
    tcase_add_test(tests, time_that_the_daemon_lost_is_not_held_against_a_waiter);
    tcase_add_test(tests, waiter_passes_at_its_deadline_or_at_once);
    tcase_add_loop_test(tests, former_waiters_hold_back_for_the_holder, 0, 2);
    tcase_add_test(tests, namespaces_do_not_share_a_lease);
    tcase_add_test(tests, two_rejections_in_ten_minutes_bar_a_key_for_ten);
}
