#include "daemon/cache/uncached_programs.h"

#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "proto/bounds.h"
#include "proto/message.h"

/* A program that has not been compiled for this long has probably been mended. */
#define STALE_AFTER_MS (UINT64_C(7) * 24 * 3600 * 1000)

static void program_remove(UncachedPrograms *programs, size_t index) {
    message_free(programs->items[index]);
    for (programs->count--; index < programs->count; index++)
        programs->items[index] = programs->items[index + 1];
}

void uncached_programs_clear(UncachedPrograms *programs) {
    while (programs->count > 0)
        program_remove(programs, programs->count - 1);
}

void uncached_programs_add(UncachedPrograms *programs, const Pb__UncachedProgram *program) {
    char name[LABEL_MAX + 1], reason[WORD_MAX + 1], detail[REMARK_MAX + 1], job[WORD_MAX + 1];
    Pb__UncachedProgram clean = *program, *copy;

    clean.base.n_unknown_fields = 0;
    text_copy_clean(clean.name = name, sizeof name, program->name);
    text_copy_clean(clean.reason = reason, sizeof reason, program->reason);
    text_copy_clean(clean.detail = detail, sizeof detail, program->detail);
    text_copy_clean(clean.job = job, sizeof job, program->job);
    if (message_clone(&clean, &copy) < 0)
        return;
    for (size_t i = programs->count; i-- > 0;) {
        const Pb__UncachedProgram *earlier = programs->items[i];
        bool same = strcmp(earlier->name, name) == 0 && strcmp(earlier->reason, reason) == 0;
        if (same) {
            copy->count += earlier->count;
            copy->total_ns += earlier->total_ns;
        }
        if (same || time_after(earlier->at_ms, STALE_AFTER_MS) < copy->at_ms)
            program_remove(programs, i);
    }

    size_t place = programs->count++;
    for (; place > 0 && programs->items[place - 1]->total_ns < copy->total_ns; place--)
        programs->items[place] = programs->items[place - 1];
    programs->items[place] = copy;
    if (programs->count > UNCACHED_PROGRAMS_MAX)
        program_remove(programs, UNCACHED_PROGRAMS_MAX);
}
