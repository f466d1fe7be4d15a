/* Brings the engine's announcements to the loop, so that a waiting host need not poll for them. */
#pragma once

#include <uv.h>

#include "daemon/fleet/engines/engine.h"
#include "proto/digest.h"

/* A NULL `digest` means that any key may have changed. */
typedef void SubscriberHandler(void *context, const uint8_t digest[DIGEST_SIZE]);

typedef struct Subscriber Subscriber;

/* NULL where the engine announces nothing. */
Subscriber *subscriber_start(uv_loop_t *loop, EngineSite *site, SubscriberHandler *handle,
                             void *context);

/* Needs the site to be stopping. The loop must run once more, to free it. Accepts NULL. */
void subscriber_stop(Subscriber *subscriber);
