/* The programs that were not cached, as `stats` and `explain` show them. */
#pragma once

#include "activity.pb-c.h"
#include <jansson.h>

json_t *json_from_uncached_program(const Pb__UncachedProgram *program);

/* A paragraph with the compile time, the reason and the way out. */
void uncached_program_print(const Pb__UncachedProgram *program);

/* A table of the costliest few. */
void uncached_programs_print(const Pb__Counters *counters);
