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

typedef struct Verifying {
    oncecache_client *client;
    bool repair;
    json_t *damages; /* NULL to print them */
    uint64_t expected_bytes;
    uint64_t entries, bytes, damaged, faults;
    bool audited;
} Verifying;

static void page_note(Verifying *verifying, const Pb__Verified *page) {
    const char *space = verifying->client->endpoint.space;
    char hex[DIGEST_HEX_SIZE];

    verifying->entries += page->entries;
    verifying->bytes += page->stored_bytes;
    verifying->damaged += page->n_damaged;
    for (size_t i = 0; i < page->n_damaged; i++) {
        const Pb__Damage *damage = page->damaged[i];
        progress_erase();
        if (verifying->damages)
            json_array_append_new(verifying->damages,
                                  json_pack("{ss so ss ss}", "namespace", space, "key",
                                            json_from_digest(damage->digest), "name", damage->name,
                                            "cause", damage->cause));
        else
            printf("damaged: %s%s%s%s%s: %s\n", space, *space ? " " : "",
                   hex_encode(hex, damage->digest.data, MIN(damage->digest.len, DIGEST_SIZE)),
                   *damage->name ? " " : "", damage->name, damage->cause);
    }
    progress_show("verifying", verifying->bytes, verifying->expected_bytes, "%s, %s",
                  entries_readable(verifying->entries).text, size_readable(verifying->bytes).text);
}

static Status namespace_verify(Verifying *verifying) {
    Pb__Verify verify = PB__VERIFY__INIT;
    uint8_t first[DIGEST_SIZE] = {0};

    verify.first = bytes_view(first, sizeof first);
    verify.repair = verifying->repair;
    for (;;) {
        AUTO(frame_clear) Frame reply = {0};
        TRY(query_always(verifying->client, REQUEST(VERIFY, verify, &verify),
                         PB__REPLY__BODY_VERIFIED, &reply));

        const Pb__Verified *page = frame_reply(&reply)->verified;
        page_note(verifying, page);
        if (page->next.len != sizeof first)
            return ONCECACHE_OK;
        memcpy(first, page->next.data, sizeof first);
    }
}

static Status own_verify(Verifying *verifying) {
    AUTO(frame_clear) Frame reply = {0};

    TRY(query_counters(verifying->client, false, &reply));
    verifying->expected_bytes = counters_get(frame_reply(&reply)->counters, COUNTER_STORED_BYTES);
    return namespace_verify(verifying);
}

static Status all_verify(Verifying *verifying) {
    AUTO(frame_clear) Frame reply = {0};

    TRY(admin_survey(verifying->client, &reply));

    const Pb__Overview *overview = frame_reply(&reply)->overview;
    for (size_t i = 0; i < overview->n_namespaces; i++)
        verifying->expected_bytes += overview->namespaces[i]->stored_bytes;
    for (size_t i = 0; i < overview->n_namespaces; i++) {
        client_disconnect(verifying->client);
        TRY(oncecache_client_set_namespace(verifying->client, overview->namespaces[i]->name));
        Status status = namespace_verify(verifying);
        /* Only a damaged name is refused to an administrator, and the audit finds that. */
        if (status != ONCECACHE_E_DENIED)
            TRY(status);
    }
    client_disconnect(verifying->client);
    return oncecache_client_set_namespace(verifying->client, NULL);
}

/* Skipped for whoever may not maintain the store. */
static Status bookkeeping_audit(Verifying *verifying) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Audit audit = PB__AUDIT__INIT;

    audit.repair = verifying->repair;
    Status status = client_call(verifying->client, REQUEST(AUDIT, audit, &audit), &reply);
    if (status == ONCECACHE_E_DENIED)
        return ONCECACHE_OK;
    TRY(status);
    TRY(reply_expect(&reply, PB__REPLY__BODY_VERIFIED));
    verifying->audited = true;
    verifying->faults = frame_reply(&reply)->verified->faults;
    return ONCECACHE_OK;
}

static Status findings_print_json(const Verifying *verifying) {
    return json_print_whole(
        json_pack("{so so sO so sb}", "entries", json_from_count(verifying->entries),
                  "stored_bytes", json_from_count(verifying->bytes), "damaged", verifying->damages,
                  "faults", verifying->audited ? json_from_count(verifying->faults) : json_null(),
                  "repaired", verifying->repair));
}

static int verify(Invocation *invocation) {
    AUTO(json_decref) json_t *damages = invocation->json ? json_array() : NULL;
    Verifying verifying = {
        .client = invocation->client,
        .repair = option_value(invocation, REPAIR) != NULL,
        .damages = damages,
    };
    bool chosen = *verifying.client->endpoint.space;
    bool all = !chosen && admin_connect(verifying.client) == ONCECACHE_OK;

    progress_wait("verifying");
    Status status = all ? all_verify(&verifying) : own_verify(&verifying);
    if (status >= 0 && !chosen)
        status = bookkeeping_audit(&verifying);
    progress_erase();
    TRY(status);

    bool sound = verifying.damaged + verifying.faults == 0;
    if (damages) {
        TRY(findings_print_json(&verifying));
        return sound ? EXIT_DONE : EXIT_MISS;
    }

    printf("checked %" PRIu64 " entries (%s) in %s: %" PRIu64 " damaged", verifying.entries,
           size_readable(verifying.bytes).text,
           all      ? "all namespaces"
           : chosen ? verifying.client->endpoint.space
                    : "your namespace",
           verifying.damaged);
    if (verifying.audited)
        printf(", %" PRIu64 " faults in the store's bookkeeping", verifying.faults);
    puts(sound ? "" : verifying.repair ? "; all is repaired" : "; --repair mends that");
    return sound ? EXIT_DONE : EXIT_MISS;
}

const Command verify_command = {
    .name = "verify",
    .operands = "",
    .summary = "Check what is on disk against its digests",
    .details = "It checks every namespace for an administrator, and else your own. The exit\n"
               "status is 1 if it found damage, repaired or not. A hit is always checked anyway.",
    .example = "sudo oncecache verify --repair",
    .options = {[REPAIR] = {"repair", 0, OPTION_FLAG, NULL,
                            "drop damaged entries, and mend the rest"}},
    .prints_data = true,
    .administers = true,
    .run = verify,
};
