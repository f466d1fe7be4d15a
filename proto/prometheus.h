/* Prometheus text, for both `oncecache stats --prometheus` and the daemon's metrics.file. */
#pragma once

#include <stdio.h>

#include "wire.pb-c.h"

void metrics_print(const Pb__Statistics *statistics, FILE *out);
