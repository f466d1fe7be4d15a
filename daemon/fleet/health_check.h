/* Finds out whether the engine answers, which fleet it holds, and whether it keeps conditions. */
#pragma once

#include "daemon/fleet/io_pool.h"

typedef struct HealthCheck {
    IoJob io_job;
    bool tests_conditions;

    bool conditional;
    bool identified; /* not where a read-only host is the fleet's first */
    uint8_t identity[ONCECACHE_ID_SIZE];
} HealthCheck;

Status health_check_work(IoJob *io_job, Engine *engine);
