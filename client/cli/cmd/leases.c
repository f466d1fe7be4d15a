/* oncecache leases: who compiles, who waits, and taking a lease away. */
#include <stdio.h>

#include "client/cli/format/format.h"
#include "client/cli/format/json.h"
#include "client/cli/format/lease_table.h"
#include "client/cli/query.h"
#include "client/common/command.h"
#include "client/common/terminal.h"

enum {
    REVOKE
};

static json_t *json_from_worker(const Pb__Worker *worker) {
    if (!worker)
        return json_null();
    return json_pack("{ss? so so ss ss so}", "host", *worker->host ? worker->host : NULL, "pid",
                     json_from_count(worker->pid), "uid",
                     *worker->host ? json_null() : json_from_count(worker->uid), "label",
                     worker->label, "job", worker->job, "for_ms", json_from_count(worker->for_ms));
}

static json_t *json_from_compile(const Pb__Compile *compile) {
    json_t *waiters = json_array();

    for (size_t i = 0; i < compile->n_waiters; i++)
        json_array_append_new(waiters, json_from_worker(compile->waiters[i]));
    return json_pack("{so ss ss so so}", "key", json_from_digest(compile->digest), "name",
                     compile->name, "namespace", compile->space, "holder",
                     json_from_worker(compile->holder), "waiters", waiters);
}

static Status compiles_print(const Pb__Compiles *compiles, bool json) {

    if (json) {
        json_t *list = json_array();
        for (size_t i = 0; i < compiles->n_compiles; i++)
            json_array_append_new(list, json_from_compile(compiles->compiles[i]));
        return json_print_whole(list);
    }
    if (compiles->n_compiles == 0) {
        puts("No worker is compiling or waiting.");
        return ONCECACHE_OK;
    }
    bool several_spaces = compiles_span_namespaces(compiles);
    styled_print(STYLE_BOLD, "%s\n", compile_row(NULL, several_spaces).text);
    for (size_t i = 0; i < compiles->n_compiles; i++)
        puts(compile_row(compiles->compiles[i], several_spaces).text);
    return ONCECACHE_OK;
}

static Status compile_find(const Pb__Compiles *compiles, const char *key,
                           const Pb__Compile **found) {
    *found = NULL;
    for (size_t i = 0; i < compiles->n_compiles; i++) {
        const Pb__Compile *compile = compiles->compiles[i];
        if (!digest_starts_with(compile->digest, key))
            continue;
        if (*found)
            return error_set(ONCECACHE_E_INVALID,
                             "several leases start with %s; give more digits, or --namespace", key);
        *found = compile;
    }
    return *found ? ONCECACHE_OK : ONCECACHE_MISS;
}

static Status compile_revoke(oncecache_client *client, const Pb__Compile *compile) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Revoke revoke = PB__REVOKE__INIT;

    client_disconnect(client);
    TRY(oncecache_client_set_namespace(client, compile->space));
    revoke.digest = compile->digest;
    return query(client, REQUEST(REVOKE, revoke, &revoke), PB__REPLY__BODY_DONE, &reply);
}

static int lease_revoke(const Invocation *invocation, const Pb__Compiles *compiles,
                        const char *key) {
    const Pb__Compile *compile;
    Status status = compile_find(compiles, key, &compile);

    if (compile && status == ONCECACHE_OK)
        status = compile_revoke(invocation->client, compile);
    TRY(status);
    if (!compile || status == ONCECACHE_MISS) {
        say("nobody holds a lease on %s; `oncecache leases` lists them", key);
        return EXIT_MISS;
    }
    if (invocation->json)
        return json_print_whole(json_from_compile(compile));
    printf("revoked the lease on %s %s", digest_readable(compile->digest).text, compile->name);
    if (compile->holder)
        printf(" from pid %u, which still runs", compile->holder->pid);
    if (compile->n_waiters > 0)
        printf("; pid %u now compiles it for the waiting workers", compile->waiters[0]->pid);
    putchar('\n');
    return EXIT_DONE;
}

static int leases(Invocation *invocation) {
    AUTO(frame_clear) Frame reply = {0};
    const char *key = option_value(invocation, REVOKE);

    if (key)
        TRY(query_check_prefix(key));
    if (!invocation->space)
        admin_connect_if_allowed(invocation->client);
    TRY(compiles_query(invocation->client, !invocation->space, &reply));

    const Pb__Compiles *compiles = frame_reply(&reply)->compiles;
    return key ? lease_revoke(invocation, compiles, key)
               : compiles_print(compiles, invocation->json);
}

const Command leases_command = {
    .name = "leases",
    .operands = "",
    .summary = "Show the compiles in progress, and the workers that wait",
    .details = "Covers every namespace that you may read. If a compiling worker dies or\n"
               "freezes, another worker takes over by itself. If its compiler hangs, use\n"
               "--revoke: the worker that has waited longest compiles, and the others load the\n"
               "result.",
    .example = "oncecache leases\noncecache leases --revoke 3f9a1c07b2e4",
    .options = {[REVOKE] = {"revoke", 0, OPTION_VALUE, "KEY",
                            "give this compile to the oldest waiting worker"}},
    .prints_data = true,
    .administers = true,
    .run = leases,
};
