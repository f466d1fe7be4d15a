/* oncecache run: sets up the environment that turns the adapters on, and sums the job up. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/adapters.h"
#include "client/cli/child.h"
#include "client/cli/command.h"
#include "client/cli/launch.h"
#include "client/cli/query.h"
#include "proto/clock.h"
#include "proto/text.h"
#include "proto/units.h"

enum {
    QUIET,
    KEEP_IR,
    RECOMPILE,
    SHARE_ACROSS_RANKS
};

#define REASONS_SHOWN 3

static Status environment_prepare(const Invocation *invocation) {
    const char *token = option_value(invocation, RECOMPILE);
    char *job = invocation->client->endpoint.job;
    uint8_t random[ONCECACHE_ID_SIZE];

    if (token && (strlen(token) > WORD_MAX || !text_is_clean(token)))
        return error_set(ONCECACHE_E_INVALID, "--recompile takes a text of up to %d bytes",
                         WORD_MAX);
    TRY(random_fill(random, sizeof random));
    TRY(variable_set("ONCECACHE_JOB", hex_encode(job, random, sizeof random)));
    if (token)
        TRY(variable_set("ONCECACHE_RECOMPILE", *token ? token : job));
    if (option_value(invocation, KEEP_IR))
        TRY(variable_set("ONCECACHE_KEEP_IR", "1"));
    if (option_value(invocation, SHARE_ACROSS_RANKS))
        TRY(variable_set("ONCECACHE_SHARE_ACROSS_RANKS", "1"));
    /* Without the adapters the command still runs. */
    if (adapters_announce() < 0)
        say("%s", error_message());
    return ONCECACHE_OK;
}

static void uncached_describe(const Pb__Counters *counters, char *text, size_t capacity) {
    char reasons[REASONS_SHOWN * (WORD_MAX + 2) + 1] = "";
    uint64_t total = 0;

    for (size_t i = 0; i < counters->n_uncached; i++) {
        size_t used = strlen(reasons);
        total += counters->uncached[i]->value;
        if (i < REASONS_SHOWN)
            snprintf(reasons + used, sizeof reasons - used, "%s%s", i > 0 ? ", " : "",
                     counters->uncached[i]->name);
    }
    if (total > 0)
        snprintf(text, capacity, ", %" PRIu64 " not cached (%s%s)", total, reasons,
                 counters->n_uncached > REASONS_SHOWN ? ", ..." : "");
}

static void summary_print(const Pb__Counters *counters, bool restarted) {
    uint64_t hits = counters_get(counters, COUNTER_HITS);
    char uncached[512] = "";

    uncached_describe(counters, uncached, sizeof uncached);
    say("%" PRIu64 " compiled, %" PRIu64 " loaded, %s of compile time saved%s%s",
        counters_get(counters, COUNTER_LEASES) + counters_get(counters, COUNTER_PASSES),
        hits - MIN(hits, counters_get(counters, COUNTER_REJECTED_HITS)),
        duration_readable(counters_get(counters, COUNTER_SAVED_NS) / NS_PER_MS).text, uncached,
        restarted ? " since the daemon started" : "");
}

/* `first` is the link from before the job, or NULL. */
static void job_report(oncecache_client *client, const Link *first, bool quiet) {
    AUTO(frame_clear) Frame reply = {0};
    char hex[DIGEST_HEX_SIZE];

    if (query_counters(client, true, &reply) < 0) {
        if (!quiet)
            say("%s: %s", first ? "no summary" : "ran without the cache", error_message());
        return;
    }
    const Pb__Counters *counters = frame_reply(&reply)->counters;
    if (counters->undumped.len == DIGEST_SIZE)
        say("programs loaded from an earlier run wrote no dumps; `oncecache dump %.12s DIR` "
            "writes those of the slowest to compile, and `oncecache ls` lists the others",
            hex_encode(hex, counters->undumped.data, DIGEST_SIZE));
    if (!quiet)
        summary_print(counters, !first || link_is_lost(first));
}

static int run(Invocation *invocation) {
    /* Open throughout, so that a daemon does not find itself idle between two compiles. */
    AUTO(link_close) Link *link = NULL;
    Ending ending;

    TRY(environment_prepare(invocation));
    if (daemon_reach(invocation->client, &link) < 0 && !*invocation->client->endpoint.socket)
        say("%s", error_message());
    /* Workers then agree on the daemon, even if they change their folder or HOME. */
    if (link && !*invocation->client->endpoint.socket)
        TRY(variable_set(FOUND_SOCKET_VARIABLE, link->path));
    if (link)
        TRY(variable_set("ONCECACHE_SOCKET", link->path));

    TRY(child_run(invocation->operands, &ending));
    job_report(invocation->client, link, option_value(invocation, QUIET) != NULL);
    return child_end_alike(ending.wait_status);
}

const Command run_command = {
    .name = "run",
    .operands = "-- COMMAND...",
    .operand_count = OPERANDS_ARE_COMMAND,
    .summary = "Run a command, and all that it starts, with the cache",
    .details = "JAX programs need no edit, and any other program runs as usual. With no\n"
               "ONCECACHE_SOCKET and no system daemon, this starts a daemon of your own.",
    .example = "oncecache run -- python train.py",
    .options =
        {
            [QUIET] = {"quiet", 'q', OPTION_FLAG, NULL, "leave out the summary line"},
            [KEEP_IR] = {"keep-ir", 0, OPTION_FLAG, NULL, "attach each program's IRs to its entry"},
            [RECOMPILE] = {"recompile", 0, OPTION_OPTIONAL, "TOKEN",
                           "replace entries not published with TOKEN (random)"},
            [SHARE_ACROSS_RANKS] = {"share-across-ranks", 0, OPTION_FLAG, NULL,
                                    "also cache GPU programs that span processes"},
        },
    .run = run,
};
