/*
 * A seeded simulation of the lease table, with clients that fetch, publish, fail, freeze and die at
 * random. The checks use only what the clients were told, never the table's own state.
 */
#include <stdio.h>
#include <stdlib.h>

#include "daemon/cache/leases.h"
#include "tests/unit/suites.h"

#define STEPS 1000000
#define SEEDS 3
#define KEYS 3
#define TTL 3000

/* Not ck_assert(), which writes to a file each time that it passes. */
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            ck_abort_msg("step %d: %s", step, #condition);                                         \
    } while (0)

typedef struct Client {
    Claim claim;
    enum {
        IDLE,
        ASKING,
        HOLDING
    } role;
    int key;
    uint64_t deadline, heard_at;
    uint64_t ticket; /* its place in the queue */
} Client;

static Client clients[24];
static uint64_t now, tickets, held_back_until[KEYS];
static uint64_t asked, abandoned, verdict_counts[VERDICT_EXPIRED + 1];
static unsigned short seed[3];
static int step;
static LeaseTable table;

static uint64_t roll(uint64_t sides) {
    return (uint64_t)nrand48(seed) % sides;
}

static Address address_of(int key) {
    return (Address){{"uid:1"}, {(uint8_t)key}};
}

static int role_count(int key, unsigned role) {
    int count = 0;

    for (size_t i = 0; i < COUNT_OF(clients); i++)
        count += clients[i].key == key && clients[i].role == role;
    return count;
}

static void client_ask(Client *client, bool hold_back) {
    Address address = address_of(client->key);

    if (hold_back && role_count(client->key, HOLDING) + role_count(client->key, ASKING) == 0)
        held_back_until[client->key] = now + LEASE_HOLD_BACK_MS;
    client->role = ASKING;
    client->ticket = ++tickets;
    asked++;
    leases_request(&table, &client->claim, &address, now, client->deadline, hold_back);
}

static void client_begin_holding(Client *client) {
    REQUIRE(role_count(client->key, HOLDING) == 0);
    client->role = HOLDING;
    client->heard_at = now;
    held_back_until[client->key] = 0;
}

static void on_verdict(Claim *claim, LeaseVerdict verdict, const char *message) {
    Client *client = CONTAINER_OF(claim, Client, claim);

    /* So no request is answered twice, and none that was not made. */
    REQUIRE(client->role == (verdict == VERDICT_EXPIRED ? HOLDING : ASKING));
    REQUIRE((message != NULL) == (verdict == VERDICT_HOLDER_FAILED));
    REQUIRE(verdict != VERDICT_EXPIRED || now >= client->heard_at + TTL);
    REQUIRE((verdict != VERDICT_DEADLINE && verdict != VERDICT_NO_WAIT) || now >= client->deadline);
    verdict_counts[verdict]++;
    client->role = IDLE;

    if (verdict == VERDICT_LEASE) {
        /* After a publish, those not yet woken are no longer in the queue. */
        for (const Client *other = clients; other < clients + COUNT_OF(clients); other++)
            REQUIRE(other->key != client->key || other->role != ASKING || other->ticket == 0 ||
                    other->ticket > client->ticket);
        client_begin_holding(client);
    }
    /* As under --recompile, where the published entry may have another token. */
    if (verdict == VERDICT_PUBLISHED && roll(4) == 0)
        client_ask(client, false);
}

static void key_publish(int key) {
    Address address = address_of(key);

    for (Client *client = clients; client < clients + COUNT_OF(clients); client++) {
        if (client->key == key && client->role == HOLDING)
            client->role = IDLE;
        if (client->key == key)
            client->ticket = 0;
    }
    leases_published(&table, &address);
}

static void idle_act(Client *client) {
    uint64_t choice = roll(100);

    client->key = (int)roll(KEYS);
    client->deadline = roll(10) == 0 ? now : roll(2) ? now + roll(5000) : UINT64_MAX;

    Address address = address_of(client->key);
    bool is_free = role_count(client->key, HOLDING) == 0;
    if (choice < 85) {
        client_ask(client, choice < 20);
    } else if (choice < 90) {
        REQUIRE(leases_resume(&table, &client->claim, &address, now) == is_free);
        if (is_free)
            client_begin_holding(client);
    } else if (choice < 92) {
        key_publish(client->key);
    } else {
        /* The calls of a former holder that has not noticed that it lost its lease. */
        leases_renew(&client->claim, now);
        leases_give_up(&table, &client->claim, now);
        leases_fail(&table, &client->claim, "late");
    }
}

static void holder_act(Client *client) {
    uint64_t choice = roll(100);

    if (choice < 40)
        return; /* frozen */
    if (choice < 65) {
        client->heard_at = now;
        leases_renew(&client->claim, now);
        return;
    }
    client->role = IDLE;
    if (choice < 75)
        key_publish(client->key);
    else if (choice < 82)
        leases_give_up(&table, &client->claim, now);
    else if (choice < 87)
        leases_fail(&table, &client->claim, "failed");
    else
        leases_drop(&table, &client->claim, now);
}

static void client_act(Client *client) {
    if (client->role == IDLE) {
        idle_act(client);
    } else if (client->role == HOLDING) {
        holder_act(client);
    } else if (roll(20) == 0) {
        client->role = IDLE;
        abandoned++;
        leases_drop(&table, &client->claim, now);
    }
}

static void time_pass(uint64_t interval) {
    now += interval;
    leases_tick(&table, now);
}

static void invariants_check(void) {
    for (const Client *client = clients; client < clients + COUNT_OF(clients); client++) {
        if (client->role == HOLDING)
            REQUIRE(role_count(client->key, HOLDING) == 1 && now < client->heard_at + TTL);
        /* Whoever waits has time left, and someone to wait for. */
        if (client->role == ASKING)
            REQUIRE(now < client->deadline &&
                    (role_count(client->key, HOLDING) == 1 || now < held_back_until[client->key]));
    }
}

START_TEST(rules_hold_for_a_million_steps) {
    uint64_t answered = 0;

    seed[0] = (unsigned short)(_i + 1);
    table = (LeaseTable){.ttl = TTL, .on_verdict = on_verdict};
    for (step = 0; step < STEPS; step++) {
        if (roll(10) == 0)
            time_pass(roll(1000));
        else
            client_act(&clients[roll(COUNT_OF(clients))]);
        invariants_check();
    }

    /* Everyone freezes, and still nobody is left waiting. */
    for (int turn = 0; turn <= LEASE_DEATHS_MAX; turn++)
        time_pass(TTL);
    ck_assert_ptr_null(table.leases);
    for (LeaseVerdict verdict = 0; verdict <= VERDICT_EXPIRED; verdict++) {
        ck_assert_msg(verdict_counts[verdict] > 1000, "verdict %d was hardly tried", verdict);
        answered += verdict == VERDICT_EXPIRED ? 0 : verdict_counts[verdict];
    }
    ck_assert_uint_eq(asked, answered + abandoned);
}

void lease_simulation_tests(TCase *tests) {
    tcase_add_loop_test(tests, rules_hold_for_a_million_steps, 0, SEEDS);
}
