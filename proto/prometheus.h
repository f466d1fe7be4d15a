/* Prometheus text, the same from `oncecache stats --prometheus` and in the daemon's metrics.file.
 */
#pragma once

#include <stdio.h>

#include "wire.pb-c.h"

void metrics_print(const Pb__Statistics *statistics, FILE *out);
