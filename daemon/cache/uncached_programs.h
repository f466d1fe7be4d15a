/* The programs that were compiled without being cached, by name and reason. It is bounded. */
#pragma once

#include "activity.pb-c.h"

#define UNCACHED_PROGRAMS_MAX 32

typedef struct UncachedPrograms {
    Pb__UncachedProgram *items[UNCACHED_PROGRAMS_MAX + 1]; /* the costliest first */
    size_t count;
} UncachedPrograms;

void uncached_programs_clear(UncachedPrograms *programs);

/* Copies the program with clean texts, and adds the counts of one with its name and reason. */
void uncached_programs_add(UncachedPrograms *programs, const Pb__UncachedProgram *program);
