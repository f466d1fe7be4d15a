/* Several lookups in one request. Small hits share the reply's payload. */
#include "daemon/runtime/allocate.h"
#include "daemon/service/batch_loader.h"
#include "daemon/service/handlers/handlers.h"
#include "daemon/service/telemetry/request_stats.h"

typedef struct LookupBatch {
    BatchLoader loader;
    Session *session;
    const Pb__Lookups *request;
    size_t started;
    Entry *entries[LOOKUPS_MAX];
    bool apart[LOOKUPS_MAX];
} LookupBatch;

static bool batch_next(BatchLoader *loader, LoadItem *item) {
    LookupBatch *batch = CONTAINER_OF(loader, LookupBatch, loader);

    if (batch->started == batch->request->n_keys || !batch->session->transport)
        return false;
    item->number = batch->started++;

    const Pb__Key *key = batch->request->keys[item->number];
    memcpy(item->address.digest, key->digest.data, DIGEST_SIZE);
    item->stays_local = name_is_local(key->name);
    return true;
}

/* A large one has a memfd of its own, which all its readers should share. */
static bool batch_wants(BatchLoader *loader, const Entry *entry) {
    (void)loader;
    return parts_size(PARTS_OF(entry->info)) < PAYLOAD_SHARED_MIN;
}

static void batch_arrived(BatchLoader *loader, const LoadItem *item, Entry *entry) {
    LookupBatch *batch = CONTAINER_OF(loader, LookupBatch, loader);
    Session *session = batch->session;
    Pb__Fetch fetch = PB__FETCH__INIT;

    batch->apart[item->number] = item->declined;
    if (item->declined || !session->transport)
        return;
    fetch.key = batch->request->keys[item->number];
    fetch.lookup = true;
    session->address = item->address;
    session->ruled_out = item->ruled_out;
    session->fleet_answer = item->fleet_answer;
    if (entry)
        request_stats_hit(session, &fetch, batch->entries[item->number] = entry_ref(entry));
    else
        request_stats_lookup_missed(session, &fetch);
}

static Status batch_reply(const LookupBatch *batch) {
    AUTO(payload_unref) Payload *payload = NULL;
    Pb__Findings reply = PB__FINDINGS__INIT;
    Pb__Finding findings[LOOKUPS_MAX], *list[LOOKUPS_MAX];
    Pb__Hit hits[LOOKUPS_MAX];

    TRY(payload_new(&payload));
    for (size_t i = 0; i < batch->started; i++) {
        const Entry *entry = batch->entries[i];
        pb__finding__init(list[i] = &findings[i]);
        findings[i].apart = batch->apart[i];
        if (!entry)
            continue;
        TRY(payload_align(payload));
        hits[i] = hit_describe(entry);
        findings[i].hit = &hits[i];
        findings[i].offset = payload->size;
        findings[i].size = entry->required->size;
        TRY(payload_append(payload, entry->required->data, entry->required->size));
    }
    TRY(payload_seal(payload));
    reply.findings = list;
    reply.n_findings = batch->started;
    request_reply(batch->session, REPLY(FINDINGS, findings, &reply), payload);
    return ONCECACHE_OK;
}

static void batch_end(BatchLoader *loader) {
    AUTO(free) LookupBatch *batch = CONTAINER_OF(loader, LookupBatch, loader);
    AUTO(session_unref) Session *session = batch->session;
    Status status = batch_reply(batch);

    if (status < 0)
        request_reply_error(session, status);
    for (size_t i = 0; i < batch->started; i++)
        entry_unref(batch->entries[i]);
}

Status handle_lookups(Session *session) {
    static const BatchLoaderOps ops = {8, batch_next, batch_wants, batch_arrived, batch_end};
    const Pb__Lookups *request = request_body(session)->lookups;

    if (request->n_keys > LOOKUPS_MAX)
        return error_set(ONCECACHE_E_LIMIT, "%zu keys are more than the limit of %d",
                         request->n_keys, LOOKUPS_MAX);
    TRY(token_check(request->token));
    for (size_t i = 0; i < request->n_keys; i++)
        TRY(request_set_address(session, request->keys[i]->digest));
    request_stats_start(session);

    LookupBatch *batch = NEW(LookupBatch);
    batch->loader = (BatchLoader){&ops, session->service, session->space_state, request->token};
    batch->session = session_ref(session);
    batch->request = request;
    batch_loader_advance(&batch->loader);
    return ONCECACHE_OK;
}
