/* What `run` says about the processes of a job that run without their adapter. */
#pragma once

#include "client/cli/run/workers.h"

/* For ChildSetup.tick_ms, with the Workers as its context. Prints one line for each new cause. */
uint64_t lost_workers_watch(void *context);

/* Once the job has ended, prints the causes that are left. True if there has been any. */
bool lost_workers_print(Workers *workers);

/* Their part in the verdict of --require-hits. If false, it prints why. */
bool lost_workers_are_none(const Workers *workers);
