/* Several lookups in one request. Small hits share the reply's payload. */
#include "daemon/runtime/allocate.h"
#include "daemon/service/batch_loader.h"
#include "daemon/service/handlers/handlers.h"
#include "daemon/service/telemetry/request_stats.h"

typedef struct Gathering {
    BatchLoader loader;
    Session *session;
    const Pb__Lookups *request;
    size_t started;
    Entry *entries[LOOKUPS_MAX];
    bool apart[LOOKUPS_MAX];
} Gathering;

static bool gathering_next(BatchLoader *loader, LoadItem *item) {
    Gathering *gathering = CONTAINER_OF(loader, Gathering, loader);

    if (gathering->started == gathering->request->n_keys || !gathering->session->transport)
        return false;
    item->number = gathering->started++;

    const Pb__Key *key = gathering->request->keys[item->number];
    memcpy(item->address.digest, key->digest.data, DIGEST_SIZE);
    item->stays_local = name_is_local(key->name);
    return true;
}

/* A large one has a memfd of its own, which all its readers should share. */
static bool gathering_wants(BatchLoader *loader, const Entry *entry) {
    (void)loader;
    return parts_size(PARTS_OF(entry->info)) < PAYLOAD_SHARED_MIN;
}

static void gathering_arrived(BatchLoader *loader, const LoadItem *item, Entry *entry) {
    Gathering *gathering = CONTAINER_OF(loader, Gathering, loader);
    Session *session = gathering->session;
    Pb__Fetch fetch = PB__FETCH__INIT;

    gathering->apart[item->number] = item->declined;
    if (item->declined || !session->transport)
        return;
    fetch.key = gathering->request->keys[item->number];
    fetch.lookup = true;
    session->address = item->address;
    session->ruled_out = item->ruled_out;
    session->fleet_answer = item->fleet_answer;
    if (entry)
        note_hit(session, &fetch, gathering->entries[item->number] = entry_ref(entry));
    else
        note_lookup_missed(session, &fetch);
}

static Status gathering_reply(const Gathering *gathering) {
    AUTO(payload_unref) Payload *payload = NULL;
    Pb__Findings reply = PB__FINDINGS__INIT;
    Pb__Finding findings[LOOKUPS_MAX], *list[LOOKUPS_MAX];
    Pb__Hit hits[LOOKUPS_MAX];

    TRY(payload_new(&payload));
    for (size_t i = 0; i < gathering->started; i++) {
        const Entry *entry = gathering->entries[i];
        pb__finding__init(list[i] = &findings[i]);
        findings[i].apart = gathering->apart[i];
        if (!entry)
            continue;
        TRY(payload_align(payload));
        hits[i] = hit_of(entry);
        findings[i].hit = &hits[i];
        findings[i].offset = payload->size;
        findings[i].size = entry->required->size;
        TRY(payload_append(payload, entry->required->data, entry->required->size));
    }
    TRY(payload_seal(payload));
    reply.findings = list;
    reply.n_findings = gathering->started;
    session_reply(gathering->session, REPLY(FINDINGS, findings, &reply), payload);
    return ONCECACHE_OK;
}

static void gathering_end(BatchLoader *loader) {
    AUTO(free) Gathering *gathering = CONTAINER_OF(loader, Gathering, loader);
    AUTO(session_unref) Session *session = gathering->session;
    Status status = gathering_reply(gathering);

    if (status < 0)
        session_reply_error(session, status);
    for (size_t i = 0; i < gathering->started; i++)
        entry_unref(gathering->entries[i]);
}

Status handle_lookups(Session *session) {
    static const BatchLoaderOps rules = {8, gathering_next, gathering_wants, gathering_arrived,
                                         gathering_end};
    const Pb__Lookups *request = session_request(session)->lookups;

    if (request->n_keys > LOOKUPS_MAX)
        return error_set(ONCECACHE_E_LIMIT, "%zu keys are more than the limit of %d",
                         request->n_keys, LOOKUPS_MAX);
    TRY(token_check(request->token));
    for (size_t i = 0; i < request->n_keys; i++)
        TRY(session_address(session, request->keys[i]->digest));
    note_fetch(session);

    Gathering *gathering = NEW(Gathering);
    gathering->loader =
        (BatchLoader){&rules, session->service, session->space_state, request->token};
    gathering->session = session_ref(session);
    gathering->request = request;
    batch_loader_advance(&gathering->loader);
    return ONCECACHE_OK;
}
