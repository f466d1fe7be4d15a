#include "daemon/server/inflight_fds.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <utlist.h>

#include "daemon/runtime/allocate.h"
#include "daemon/server/safe_close.h"

#define CHECK_MS 1000
/* At its limit a client could otherwise have us check every socket for each of its requests. */
#define CHECK_MS_MIN 20

struct Receipt {
    int socket;
    Quota *quota;
    uint64_t unread;
    Receipt **owner; /* the connection's pointer; NULL once that has closed and `socket` is ours */
    Receipt *prev, *next;
};

static bool socket_is_drained(int socket) {
    int queued = 0;
    return ioctl(socket, SIOCOUTQ, &queued) < 0 || queued == 0;
}

static void receipt_end(Receipts *receipts, Receipt *receipt) {
    receipt->quota->descriptors -= receipt->unread;
    if (receipt->owner) {
        *receipt->owner = NULL;
    } else {
        descriptor_discard(receipt->socket);
        quota_leave(&receipts->service->quotas, receipt->quota);
    }
    DL_DELETE(receipts->open, receipt);
    free(receipt);
}

static void receipts_check(Receipts *receipts) {
    Receipt *receipt, *following;

    receipts->checked_at = uv_now(receipts->service->loop);
    DL_FOREACH_SAFE (receipts->open, receipt, following)
        if (socket_is_drained(receipt->socket))
            receipt_end(receipts, receipt);
    if (!receipts->open)
        uv_timer_stop(&receipts->timer);
}

static void on_timer(uv_timer_t *timer) {
    receipts_check(CONTAINER_OF(timer, Receipts, timer));
}

void receipts_init(Receipts *receipts, Service *service) {
    *receipts = (Receipts){.service = service};
    uv_timer_init(service->loop, &receipts->timer);
}

void receipts_close(Receipts *receipts) {
    while (receipts->open)
        receipt_end(receipts, receipts->open);
    uv_close((uv_handle_t *)&receipts->timer, NULL);
}

bool receipts_take(Receipts *receipts, Receipt **receipt, int socket, Quota *quota) {
    uint64_t limit = MIN(receipts->service->settings->limit_descriptors, descriptor_limit() / 4);

    if (*receipt && socket_is_drained(socket))
        receipt_end(receipts, *receipt);
    if (quota->descriptors >= limit &&
        uv_now(receipts->service->loop) >= receipts->checked_at + CHECK_MS_MIN)
        receipts_check(receipts);
    if (quota->descriptors >= limit)
        return false;

    if (!*receipt) {
        *receipt = NEW(Receipt);
        **receipt = (Receipt){.socket = socket, .quota = quota, .owner = receipt};
        DL_APPEND(receipts->open, *receipt);
    }
    (*receipt)->unread++;
    quota->descriptors++;
    if (!uv_is_active((uv_handle_t *)&receipts->timer))
        uv_timer_start(&receipts->timer, on_timer, CHECK_MS, CHECK_MS);
    return true;
}

void receipts_bequeath(Receipts *receipts, Receipt **receipt, int *socket) {
    if (*receipt && socket_is_drained(*socket))
        receipt_end(receipts, *receipt);
    if (!*receipt)
        return;
    shutdown(take_fd(socket), SHUT_RDWR);
    (*receipt)->quota->connections++;
    take(*receipt)->owner = NULL;
}
