/* oncecache rm, clear, pin and unpin: which entries go, and which stay. */
#include <stdio.h>

#include "base/vector.h"
#include "client/cli/format/format.h"
#include "client/cli/format/json.h"
#include "client/cli/format/rows.h"
#include "client/cli/query.h"
#include "client/cli/selection.h"
#include "client/common/terminal.h"
#include "proto/message.h"

/* ---- rm and clear ---- */

enum {
    DRY_RUN = SELECT_COUNT,
    YES,
    FLEET
};

enum {
    CLEAR_DRY_RUN,
    CLEAR_YES
};

#define DRY_RUN_OPTION                                                                             \
    { "dry-run", 'n', OPTION_FLAG, NULL, "list the entries, and remove nothing" }
#define YES_OPTION                                                                                 \
    { "yes", 'y', OPTION_FLAG, NULL, "do not ask for confirmation" }

/* The entries are listed before any is removed, so exactly those go that the user agreed to. */
typedef struct Removal {
    Selection selection;
    bool spares_pinned, dry_run, asks, json, from_fleet;
    Rows rows;
    Vector digests;
    uint64_t stored_bytes, pinned, spared;
} Removal;

static void removal_clear_cleanup(Removal *removal) {
    free(removal->digests.items);
}

static Status removal_add(void *context, const Pb__Listed *listed) {
    Removal *removal = context;

    if (listed->pinned && removal->spares_pinned) {
        removal->spared++;
        return ONCECACHE_OK;
    }
    removal->pinned += listed->pinned;
    removal->stored_bytes += listed->stored_bytes;
    if (removal->dry_run && !removal->json)
        TRY(rows_print(&removal->rows, listed));
    return vector_append(&removal->digests, listed->entry->key->digest.data, DIGEST_SIZE);
}

/* Gives the number that were still there. */
static Status removal_carry_out(const Removal *removal, uint64_t *removed) {
    const uint8_t(*digests)[DIGEST_SIZE] = removal->digests.items;
    ProtobufCBinaryData batch[REMOVALS_MAX];
    Pb__Remove remove = PB__REMOVE__INIT;

    remove.digests = batch;
    remove.from_fleet = removal->from_fleet;
    /* The fleet may have a later entry than this host, which no filter has seen. */
    remove.any_id = !removal->selection.filters;
    *removed = 0;
    for (size_t done = 0; done < removal->digests.count; done += remove.n_digests) {
        AUTO(frame_clear) Frame reply = {0};
        remove.n_digests = MIN(removal->digests.count - done, REMOVALS_MAX);
        for (size_t i = 0; i < remove.n_digests; i++)
            batch[i] = bytes_view(digests[done + i], DIGEST_SIZE);
        progress_show("removing", done, removal->digests.count, "%s", entries_readable(done).text);
        TRY(query_always(removal->selection.client, REQUEST(REMOVE, remove, &remove),
                         PB__REPLY__BODY_REMOVED, &reply));
        *removed += frame_reply(&reply)->removed->count;
    }
    progress_erase();
    return ONCECACHE_OK;
}

static Status removal_report(const Removal *removal, uint64_t count) {
    const uint8_t(*digests)[DIGEST_SIZE] = removal->digests.items;

    if (!removal->json) {
        printf("%s %s (%s)", removal->dry_run ? "would remove" : "removed",
               entries_readable(count).text, size_readable(removal->stored_bytes).text);
        if (removal->spared > 0)
            printf(", but not %s pinned; --pinned chooses those",
                   count_readable(removal->spared).text);
        putchar('\n');
        return ONCECACHE_OK;
    }
    json_t *keys = json_array();
    for (size_t i = 0; i < removal->digests.count; i++)
        json_array_append_new(keys, json_from_digest(bytes_view(digests[i], DIGEST_SIZE)));
    return json_print_whole(json_pack("{sb so so so so}", "dry_run", removal->dry_run, "entries",
                                      json_from_count(count), "stored_bytes",
                                      json_from_count(removal->stored_bytes), "pinned_kept",
                                      json_from_count(removal->spared), "keys", keys));
}

static int removal_run(Removal *removal) {
    removal->selection.doing = "choosing";
    TRY(selection_visit(&removal->selection, removal_add, removal));

    uint64_t count = removal->digests.count;
    if (removal->asks && !removal->dry_run && count > 0) {
        Status answer = confirm("remove %s (%s)%s", entries_readable(count).text,
                                size_readable(removal->stored_bytes).text,
                                removal->pinned ? ", pinned ones too" : "");
        if (answer != ONCECACHE_OK)
            return answer < 0 ? answer : EXIT_MISS;
    }
    if (!removal->dry_run)
        TRY(removal_carry_out(removal, &count));
    TRY(removal_report(removal, count));
    return removal->selection.missed ? EXIT_MISS : EXIT_DONE;
}

static Status selection_parse_some(const Invocation *invocation, Selection *selection) {
    TRY(selection_parse(invocation, invocation->operands, selection));
    if (selection->keys || selection->filters)
        return ONCECACHE_OK;
    return error_set(ONCECACHE_E_INVALID,
                     "%s needs KEY... or a filter such as --name; see `oncecache %s --help`",
                     invocation->command->name, invocation->command->name);
}

static Status fleet_prepare(const Invocation *invocation) {
    AUTO(frame_clear) Frame reply = {0};

    TRY(query_statistics(invocation->client, false, false, &reply));

    const Pb__FleetState *fleet = frame_reply(&reply)->statistics->fleet;
    if (!fleet)
        return error_set(ONCECACHE_E_INVALID, "--fleet: this daemon has no fleet.url");
    if (!fleet->up || fleet->read_only || *fleet->write_refusal)
        return error_set(ONCECACHE_E_STORE, "removing nothing, as the fleet is %s",
                         fleet_state_line(fleet).text);
    if (!invocation->operands[0])
        say("filters choose among this host's entries only; run this on each host");
    for (char **key = invocation->operands; *key; key++)
        TRY(query_pull(invocation->client, *key, false));
    return ONCECACHE_OK;
}

static int rm(Invocation *invocation) {
    AUTO(removal_clear)
    Removal removal = {.dry_run = option_value(invocation, DRY_RUN) != NULL,
                       .json = invocation->json};

    TRY(selection_parse_some(invocation, &removal.selection));
    removal.from_fleet = option_value(invocation, FLEET) != NULL;
    if (removal.from_fleet)
        TRY(fleet_prepare(invocation));
    removal.spares_pinned = !removal.selection.keys && !removal.selection.pinned;
    removal.asks = !removal.selection.keys && !option_value(invocation, YES);
    return removal_run(&removal);
}

const Command rm_command = {
    .name = "rm",
    .operands = "[KEY]...",
    .operand_count = OPERANDS_ANY,
    .summary = "Remove entries",
    .details = "Give keys, their first digits, or filters. With filters, `rm` asks first, and\n"
               "leaves pinned entries unless you add --pinned. It returns once the removal is\n"
               "on disk. Workers that have loaded an entry are not disturbed.",
    .example = "oncecache rm 3f9a1c07b2e4\n"
               "oncecache rm --compiler 'jaxlib 0.9.0' --dry-run\n"
               "oncecache rm --unused-for 30d --yes",
    .options = {SELECTION_OPTIONS, [DRY_RUN] = DRY_RUN_OPTION, [YES] = YES_OPTION,
                [FLEET] = {"fleet", 0, OPTION_FLAG, NULL,
                           "also from the fleet, or they are downloaded again"}},
    .prints_data = true,
    .administers = true,
    .run = rm,
};

static int clear(Invocation *invocation) {
    AUTO(removal_clear)
    Removal removal = {
        .selection.client = invocation->client,
        .dry_run = option_value(invocation, CLEAR_DRY_RUN) != NULL,
        .asks = !option_value(invocation, CLEAR_YES),
        .json = invocation->json,
    };

    /* Even when there is nothing to remove, so that a script without --yes fails at its first run.
     */
    if (removal.asks && !removal.dry_run && !isatty(STDIN_FILENO))
        return confirm("remove every entry of the namespace, pinned ones too");
    return removal_run(&removal);
}

const Command clear_command = {
    .name = "clear",
    .operands = "",
    .summary = "Remove all entries of a namespace",
    .details = "Asks for confirmation first. The store reuses the freed space, and `oncecache\n"
               "gc` gives that space back to the disk.",
    .example = "oncecache clear\nsudo oncecache clear --namespace uid:1001 --yes",
    .options = {[CLEAR_DRY_RUN] = DRY_RUN_OPTION, [CLEAR_YES] = YES_OPTION},
    .prints_data = true,
    .administers = true,
    .run = clear,
};

/* ---- pin and unpin ---- */

/*
 * A Pin is durable, and a connection carries one request at a time. With several connections, the
 * daemon commits many of them with one sync of the disk.
 */
#define PINS_AT_ONCE 32

typedef struct OpenPin {
    DaemonConn *conn; /* NULL if the slot is free */
    uint8_t digest[DIGEST_SIZE];
} OpenPin;

typedef struct Pinning {
    oncecache_client *client;
    bool pinned, missed;
    uint64_t count;
    OpenPin open[PINS_AT_ONCE];
    size_t next; /* the slot of the oldest */
} Pinning;

static void pinning_clear_cleanup(Pinning *pinning) {
    for (size_t i = 0; i < PINS_AT_ONCE; i++)
        daemon_conn_close(pinning->open[i].conn);
}

static Status pin_await(Pinning *pinning, OpenPin *pin) {
    AUTO(frame_clear) Frame reply = {0};

    if (!pin->conn)
        return ONCECACHE_OK;
    while (pin->conn->broken) {
        frame_clear(&reply);
        TRY(client_map_error(pinning->client, daemon_conn_receive(pin->conn, UINT64_MAX, &reply)));
    }
    client_release(pinning->client, take(pin->conn));
    if (frame_reply(&reply)->body_case == PB__REPLY__BODY_MISS) {
        say("%s was removed in the meantime",
            digest_readable(bytes_view(pin->digest, DIGEST_SIZE)).text);
        pinning->missed = true;
        return ONCECACHE_OK;
    }
    pinning->count++;
    return reply_expect(&reply, PB__REPLY__BODY_DONE);
}

static Status pins_await(Pinning *pinning) {
    for (size_t i = 0; i < PINS_AT_ONCE; i++)
        TRY(pin_await(pinning, &pinning->open[(pinning->next + i) % PINS_AT_ONCE]));
    return ONCECACHE_OK;
}

static Status entry_set_pinned(void *context, const Pb__Listed *listed) {
    AUTO(daemon_conn_close) DaemonConn *spare = NULL;
    Pinning *pinning = context;
    OpenPin *slot = &pinning->open[pinning->next];
    Pb__Pin pin = PB__PIN__INIT;

    TRY(pin_await(pinning, slot));
    TRY(client_map_error(pinning->client, client_acquire(pinning->client, &slot->conn)));
    pinning->next = (pinning->next + 1) % PINS_AT_ONCE;
    pin.digest =
        bytes_view(memcpy(slot->digest, listed->entry->key->digest.data, DIGEST_SIZE), DIGEST_SIZE);
    pin.pinned = pinning->pinned;
    TRY(client_map_error(pinning->client,
                         daemon_conn_send(slot->conn, REQUEST(PIN, pin, &pin), NULL)));
    /* The next request, a Pin or a listing, needs a connection. The daemon may allow no more. */
    if (client_acquire(pinning->client, &spare) < 0)
        return pins_await(pinning);
    client_release(pinning->client, take(spare));
    return ONCECACHE_OK;
}

static int pinning_run(Invocation *invocation, bool pinned) {
    AUTO(pinning_clear) Pinning pinning = {.client = invocation->client, .pinned = pinned};
    Selection selection;

    TRY(selection_parse_some(invocation, &selection));
    selection.doing = pinned ? "pinning" : "unpinning";
    TRY(selection_visit(&selection, entry_set_pinned, &pinning));
    TRY(pins_await(&pinning));
    selection.missed |= selection.keys && pinning.missed;
    if (invocation->json)
        TRY(json_print_whole(json_pack("{so}", "entries", json_from_count(pinning.count))));
    else
        printf("%s %s\n", pinned ? "pinned" : "unpinned", entries_readable(pinning.count).text);
    return selection.missed ? EXIT_MISS : EXIT_DONE;
}

static int pin(Invocation *invocation) {
    return pinning_run(invocation, true);
}

static int unpin(Invocation *invocation) {
    return pinning_run(invocation, false);
}

const Command pin_command = {
    .name = "pin",
    .operands = "[KEY]...",
    .operand_count = OPERANDS_ANY,
    .summary = "Keep entries from being evicted",
    .details = "A pinned entry keeps its attachments, and does not expire. `rm KEY` and "
               "`clear`\nstill remove it.",
    .example = "oncecache pin 3f9a1c07b2e4\noncecache pin --name 'jit_train*' --newer-than 1d",
    .options = {SELECTION_OPTIONS},
    .prints_data = true,
    .administers = true,
    .run = pin,
};

const Command unpin_command = {
    .name = "unpin",
    .operands = "[KEY]...",
    .operand_count = OPERANDS_ANY,
    .summary = "Let entries be evicted again",
    .details = "`oncecache ls --pinned` lists the pinned ones.",
    .example = "oncecache unpin 3f9a1c07b2e4\noncecache unpin --pinned",
    .options = {SELECTION_OPTIONS},
    .prints_data = true,
    .administers = true,
    .run = unpin,
};
