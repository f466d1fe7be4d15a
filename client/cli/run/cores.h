/*
 * The time that a job saves because its workers do not queue for cores. Eight workers that each
 * compile on two cores take four times as long as the one that compiles for all, and no worker can
 * see that. But without a cache, the job could not have ended before its cores had done that work.
 */
#pragma once

#include "base/clock.h"
#include "client/cli/format/time_saved.h"
#include "client/lib/client.h"

/* Raises `saved->clock_ns` to that bound, and tells the daemon. `used` is what the command took. */
void cores_correct(oncecache_client *client, TimeUsed used, TimeSaved *saved);
