/* A client's side of a conversation, against the real service and store. */
#include "base/text.h"
#include "daemon/service/service.h"
#include "proto/message.h"
#include "tests/fuzz/fuzz.h"

static Settings settings;
static Service service;

static void reply_check(Transport *transport, const Pb__Reply *reply, Payload *payload,
                        bool allow_descriptor) {
    (void)transport, (void)allow_descriptor;
    assert(protobuf_c_message_check(&reply->base));
    if (reply->body_case == PB__REPLY__BODY_ERROR)
        assert(text_is_clean(reply->error->message));
    if (reply->body_case == PB__REPLY__BODY_HIT)
        assert(parts_check_required(PARTS_OF(reply->hit), payload->size) == ONCECACHE_OK);
}

static bool frame_handle(void *context, Frame *frame) {
    Session *session = context;
    bool keep_open = service_handle(session, frame);

    while (session->references > 1)
        uv_run(service.loop, UV_RUN_ONCE);
    if (session->request)
        return false; /* it waits for a lease */
    session_settle(session);
    return keep_open;
}

static void service_start(void) {
    settings_init(&settings);
    if (settings_set(&settings, "store.path", fuzz_store_folder(), NULL) < 0 ||
        settings_set(&settings, "store.max_size", "2M", NULL) < 0 ||
        settings_set(&settings, "store.min_free", "0", NULL) < 0 ||
        settings_set(&settings, "memory.max_size", "8K", NULL) < 0 ||
        service_open(&service, uv_default_loop(), &settings) < 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Transport transport = {reply_check};
    Peer peer = {.uid = geteuid(), .on_admin_socket = true};
    Quota *quota;

    if (!service.loop)
        service_start();
    if (quota_enter(&service.quotas, peer.uid, 1, &quota) < 0)
        abort();

    Session *session = service_connect(&service, &transport, peer, quota);
    fuzz_frames(&pb__request__descriptor, data, size, frame_handle, session);
    service_disconnect(session);
    assert(!service.sessions && !service.quotas && !service.leases.leases);
    return 0;
}
