/*
 * Descriptors that clients have been sent and have not read.
 *
 * Unless the daemon is root, the kernel counts those against its RLIMIT_NOFILE, and past that fails
 * sends on every socket. They count even after the daemon has closed its end. So each uid has a
 * limit, and a closed connection stays charged, its socket open, until its queue is empty.
 */
#pragma once

#include "daemon/service/session.h"

typedef struct Receipt Receipt;

typedef struct Receipts {
    Service *service;
    Receipt *open;
    uv_timer_t timer;
    uint64_t checked_at;
} Receipts;

void receipts_init(Receipts *receipts, Service *service);
void receipts_close(Receipts *receipts);

/* Whether `socket` may be sent one more. `*receipt` starts NULL, and is cleared when all are read.
 */
bool receipts_take(Receipts *receipts, Receipt **receipt, int socket, Quota *quota);

/* For a connection that closes. Takes `*socket` if something on it is still unread. */
void receipts_bequeath(Receipts *receipts, Receipt **receipt, int *socket);
