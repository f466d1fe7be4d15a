/* oncecache verify: has the daemon check all that the caller may see. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/quantity.h"
#include "base/text.h"
#include "client/cli/format/format.h"
#include "client/cli/format/json.h"
#include "client/cli/query.h"
#include "client/common/command.h"
#include "client/common/terminal.h"
#include "proto/message.h"

enum {
    REPAIR
};

typedef struct Verification {
    oncecache_client *client;
    bool repair;
    json_t *damages; /* NULL to print them */
    uint64_t expected_bytes;
    uint64_t entries, bytes, damaged, faults;
    bool audited;
} Verification;

static void page_record(Verification *verification, const Pb__Verified *page) {
    const char *space = verification->client->endpoint.space;
    char hex[DIGEST_HEX_SIZE];

    verification->entries += page->entries;
    verification->bytes += page->stored_bytes;
    verification->damaged += page->n_damaged;
    for (size_t i = 0; i < page->n_damaged; i++) {
        const Pb__Damage *damage = page->damaged[i];
        progress_erase();
        if (verification->damages)
            json_array_append_new(verification->damages,
                                  json_pack("{ss so ss ss}", "namespace", space, "key",
                                            json_from_digest(damage->digest), "name", damage->name,
                                            "cause", damage->cause));
        else
            printf("damaged: %s%s%s%s%s: %s\n", space, *space ? " " : "",
                   hex_encode(hex, damage->digest.data, MIN(damage->digest.len, DIGEST_SIZE)),
                   *damage->name ? " " : "", damage->name, damage->cause);
    }
    progress_show("verifying", verification->bytes, verification->expected_bytes, "%s, %s",
                  entries_readable(verification->entries).text,
                  size_readable(verification->bytes).text);
}

static Status namespace_verify(Verification *verification) {
    Pb__Verify verify = PB__VERIFY__INIT;
    uint8_t first[DIGEST_SIZE] = {0};

    verify.first = bytes_view(first, sizeof first);
    verify.repair = verification->repair;
    for (;;) {
        AUTO(frame_clear) Frame reply = {0};
        TRY(query_always(verification->client, REQUEST(VERIFY, verify, &verify),
                         PB__REPLY__BODY_VERIFIED, &reply));

        const Pb__Verified *page = frame_reply(&reply)->verified;
        page_record(verification, page);
        if (page->next.len != sizeof first)
            return ONCECACHE_OK;
        memcpy(first, page->next.data, sizeof first);
    }
}

static Status own_verify(Verification *verification) {
    AUTO(frame_clear) Frame reply = {0};

    TRY(query_counters(verification->client, false, &reply));
    verification->expected_bytes =
        counters_get(frame_reply(&reply)->counters, COUNTER_STORED_BYTES);
    return namespace_verify(verification);
}

static Status all_verify(Verification *verification) {
    AUTO(frame_clear) Frame reply = {0};

    TRY(admin_overview(verification->client, &reply));

    const Pb__Overview *overview = frame_reply(&reply)->overview;
    for (size_t i = 0; i < overview->n_namespaces; i++)
        verification->expected_bytes += overview->namespaces[i]->stored_bytes;
    for (size_t i = 0; i < overview->n_namespaces; i++) {
        client_disconnect(verification->client);
        TRY(oncecache_client_set_namespace(verification->client, overview->namespaces[i]->name));
        Status status = namespace_verify(verification);
        /* An administrator is refused only a damaged name, which the next check finds. */
        if (status != ONCECACHE_E_DENIED)
            TRY(status);
    }
    client_disconnect(verification->client);
    return oncecache_client_set_namespace(verification->client, NULL);
}

/* Skipped for whoever may not maintain the store. */
static Status bookkeeping_check(Verification *verification) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Audit audit = PB__AUDIT__INIT;

    audit.repair = verification->repair;
    Status status = query_always(verification->client, REQUEST(AUDIT, audit, &audit),
                                 PB__REPLY__BODY_VERIFIED, &reply);
    if (status == ONCECACHE_E_DENIED)
        return ONCECACHE_OK;
    TRY(status);
    verification->audited = true;
    verification->faults = frame_reply(&reply)->verified->faults;
    return ONCECACHE_OK;
}

static Status verification_print_json(const Verification *verification) {
    return json_print_whole(json_pack(
        "{so so sO so sb}", "entries", json_from_count(verification->entries), "stored_bytes",
        json_from_count(verification->bytes), "damaged", verification->damages, "faults",
        verification->audited ? json_from_count(verification->faults) : json_null(), "repaired",
        verification->repair));
}

static int verify(Invocation *invocation) {
    AUTO(json_decref) json_t *damages = invocation->json ? json_array() : NULL;
    Verification verification = {
        .client = invocation->client,
        .repair = option_value(invocation, REPAIR) != NULL,
        .damages = damages,
    };
    bool chosen = *verification.client->endpoint.space;
    bool all = !chosen && admin_connect(verification.client) == ONCECACHE_OK;

    progress_wait("verifying");
    Status status = all ? all_verify(&verification) : own_verify(&verification);
    if (status >= 0 && !chosen)
        status = bookkeeping_check(&verification);
    progress_erase();
    TRY(status);

    bool sound = verification.damaged + verification.faults == 0;
    if (damages) {
        TRY(verification_print_json(&verification));
        return sound ? EXIT_DONE : EXIT_MISS;
    }

    printf("checked %" PRIu64 " entries (%s) in %s: %" PRIu64 " damaged", verification.entries,
           size_readable(verification.bytes).text,
           all      ? "all namespaces"
           : chosen ? verification.client->endpoint.space
                    : "your namespace",
           verification.damaged);
    if (verification.audited)
        printf(", %" PRIu64 " faults in the store's bookkeeping", verification.faults);
    puts(sound ? "" : verification.repair ? "; everything is repaired" : "; --repair fixes that");
    return sound ? EXIT_DONE : EXIT_MISS;
}

const Command verify_command = {
    .name = "verify",
    .operands = "",
    .summary = "Check the stored entries for damage",
    .details = "Checks every namespace if you are an administrator, and otherwise your own. The\n"
               "exit status is 1 if there was damage, even if it was repaired. Every hit is\n"
               "checked anyway. To compare hits with fresh compiles, use `run --verify`.",
    .example = "sudo oncecache verify --repair",
    .options = {[REPAIR] = {"repair", 0, OPTION_FLAG, NULL,
                            "drop damaged entries, and repair the bookkeeping"}},
    .prints_data = true,
    .administers = true,
    .run = verify,
};
