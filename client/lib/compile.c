/* The calls that put the steps together. */
#include <string.h>

#include "base/text.h"
#include "client/lib/lease.h"
#include "proto/message.h"

oncecache_status oncecache_get_or_compile(oncecache_client *client, const oncecache_key *key,
                                          oncecache_compile_fn *compile, void *user,
                                          oncecache_entry **entry) {
    AUTO(oncecache_lease_free) oncecache_lease *lease = NULL;
    AUTO(oncecache_draft_free) oncecache_draft *draft = NULL;

    REQUIRE(entry);
    *entry = NULL;
    REQUIRE(compile);
    Status status = oncecache_fetch(client, key, ONCECACHE_WAIT_DEFAULT, entry, &lease);
    if (status < 0 || status == ONCECACHE_HIT)
        return status;

    TRY(oncecache_draft_new(&draft));
    int result = compile(user, lease, draft);
    if (result != 0) {
        status = error_set(ONCECACHE_E_COMPILE, "the compile of %s failed with status %d",
                           key_label(key), result);
        oncecache_lease_fail(lease, error_message());
        return status;
    }
    /* Whatever becomes of the publish, the caller has its executable. */
    (void)oncecache_lease_publish(lease, draft);
    TRY(draft_to_entry(draft, entry));
    return ONCECACHE_COMPILED;
}

oncecache_status oncecache_fetch_into(oncecache_client *client, const oncecache_key *key,
                                      uint64_t wait_ms, void *buffer, size_t *size,
                                      oncecache_entry **out, oncecache_lease **lease) {
    AUTO(oncecache_entry_free) oncecache_entry *entry = NULL;

    if (out)
        *out = NULL;
    REQUIRE(size);
    size_t capacity = buffer ? *size : 0;
    *size = 0;
    Status status = oncecache_fetch(client, key, wait_ms, &entry, lease);
    if (status != ONCECACHE_HIT)
        return status;

    const void *executable = oncecache_entry_part(entry, ONCECACHE_EXECUTABLE, size);
    if (*size > capacity)
        return error_set(ONCECACHE_E_LIMIT, "the executable has %zu bytes, and the buffer %zu",
                         *size, capacity);
    if (buffer)
        memcpy(buffer, executable, *size);
    if (out)
        *out = take(entry);
    return ONCECACHE_HIT;
}

oncecache_status oncecache_reject(oncecache_client *client, const oncecache_key *key,
                                  const uint8_t id[ONCECACHE_ID_SIZE], const char *message) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Reject reject = PB__REJECT__INIT;
    char remark[REMARK_MAX + 1];

    REQUIRE(client);
    REQUIRE(id);
    TRY(key_require_finished(key));
    text_copy_clean(remark, sizeof remark, message ? message : "");
    reject.digest = key->message.digest;
    reject.id = bytes_view(id, ONCECACHE_ID_SIZE);
    reject.message = remark;
    TRY(client_call(client, REQUEST(REJECT, reject, &reject), &reply));
    TRY(reply_expect(&reply, PB__REPLY__BODY_DONE));
    return frame_reply(&reply)->done->skipped ? ONCECACHE_SKIPPED : ONCECACHE_OK;
}

oncecache_status oncecache_note_loaded(oncecache_client *client, const oncecache_key *key) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Loaded loaded = PB__LOADED__INIT;

    REQUIRE(client);
    TRY(key_require_finished(key));
    if (!client->traced)
        return ONCECACHE_SKIPPED;
    loaded.digest = key->message.digest;
    return client_call(client, REQUEST(LOADED, loaded, &loaded), &reply);
}
