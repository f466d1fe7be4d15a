#include "client/lib/publish.h"

#include "base/quantity.h"
#include "proto/message.h"

Status publish_prepare(const oncecache_key *key, oncecache_draft *draft) {
    REQUIRE(draft);
    if (key->keeps_ir && key->produce_ir && !draft->sealed)
        key->produce_ir(key->ir_user, draft);
    TRY(draft_seal(draft));

    const Bundle *required = &draft->required;
    if (required->payload->size > PAYLOAD_SIZE_MAX)
        return error_set(ONCECACHE_E_LIMIT, "the required parts are larger than the limit of %s",
                         size_readable(PAYLOAD_SIZE_MAX).text);
    return parts_check_required(required->parts, required->payload->size);
}

static Status attachments_send(DaemonConn *conn, const Bundle *attached) {
    AUTO(frame_clear) Frame reply = {0};
    AUTO(free) uint8_t *packed = NULL;
    Pb__Attach attach = PB__ATTACH__INIT;
    size_t size;

    if (attached->parts.count == 0)
        return ONCECACHE_OK;
    TRY(payload_seal(attached->payload));
    attach.parts = attached->parts.items;
    attach.n_parts = attached->parts.count;
    TRY(message_pack(&attach, 0, &packed, &size));
    return daemon_conn_call(conn, REQUEST(ATTACH, attach, bytes_view(packed, size)),
                            attached->payload, &reply);
}

static Status publish_on(oncecache_client *client, DaemonConn *conn, const oncecache_key *key,
                         oncecache_draft *draft) {
    AUTO(frame_clear) Frame reply = {0};
    Pb__Publish publish = PB__PUBLISH__INIT;

    Status status = attachments_send(conn, &draft->attached);
    if (status < 0 && conn->broken)
        return status;
    if (status < 0)
        client_log_once(client, NOTICE_DUMPS, ONCECACHE_LOG_WARNING,
                        "publishing %s without its attachments: %s", key_label(key),
                        error_message());

    publish.key = (Pb__Key *)&key->message;
    publish.parts = draft->required.parts.items;
    publish.n_parts = draft->required.parts.count;
    publish.compile_ns = draft->compile_ns;
    publish.durable = draft->durable;
    publish.imported = draft->imported;
    publish.replaces = bytes_view(draft->replaced_id, draft->replaces ? ONCECACHE_ID_SIZE : 0);
    publish.token = *client->token ? client->token : draft->token;
    TRY(daemon_conn_call(conn, REQUEST(PUBLISH, publish, &publish), draft->required.payload,
                         &reply));
    TRY(reply_expect(&reply, PB__REPLY__BODY_PUBLISHED));

    const Pb__Published *published = frame_reply(&reply)->published;
    if (published->won && published->id.len == ONCECACHE_ID_SIZE)
        memcpy(draft->published_id, published->id.data, ONCECACHE_ID_SIZE);
    return published->won ? ONCECACHE_OK : ONCECACHE_EXISTS;
}

Status publish_send(oncecache_client *client, DaemonConn *conn, const oncecache_key *key,
                    oncecache_draft *draft) {
    Status status = ONCECACHE_OK;

    if (conn && daemon_conn_is_lost(conn))
        daemon_conn_close(take(conn));
    if (!conn)
        status = client_acquire(client, &conn);
    if (status >= 0)
        status = publish_on(client, conn, key, draft);
    /* After an error the daemon may still count the lease as ours. */
    if (status < 0)
        daemon_conn_close(conn);
    else
        client_release(client, conn);
    return client_map_error(client, status);
}

oncecache_status oncecache_publish(oncecache_client *client, const oncecache_key *key,
                                   oncecache_draft *draft) {
    REQUIRE(client);
    TRY(key_require_finished(key));
    /* Whoever hit this entry would be told that its dumps are attached. */
    if (key->dump_count > 0)
        return ONCECACHE_SKIPPED;
    TRY(publish_prepare(key, draft));
    return publish_send(client, NULL, key, draft);
}
