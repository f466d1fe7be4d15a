/*
 * A thread that listens for the engine's notifications of changed slots, and passes them to the
 * loop thread. A waiting host then sees a publish at once, and not at its next poll. Notifications
 * may be lost, so polling goes on at a slow rate.
 */
#pragma once

#include <uv.h>

#include "daemon/fleet/engines/engine.h"
#include "proto/digest.h"

/* A NULL `digest` means that any key may have changed. */
typedef void SubscriberHandler(void *context, const uint8_t digest[DIGEST_SIZE]);

typedef struct Subscriber Subscriber;

/* NULL if the engine has no notifications, or the thread cannot start. */
Subscriber *subscriber_start(uv_loop_t *loop, Engine *engine, SubscriberHandler *handle,
                             void *context);

/* Set the engine's `stopping` first. The loop must run once more, to free it. Accepts NULL. */
void subscriber_stop(Subscriber *subscriber);
