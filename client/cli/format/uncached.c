#include "client/cli/format/uncached.h"

#include <stdio.h>
#include <string.h>

#include "client/cli/format/format.h"
#include "client/cli/format/json.h"
#include "client/common/terminal.h"
#include "client/lib/reasons.h"

#define PROGRAMS_SHOWN 8

json_t *json_from_uncached_program(const Pb__UncachedProgram *program) {
    /* clang-format off */
    return json_pack("{ss ss ss? ss? so so so so so ss}",
                     "name", program->name,
                     "reason", program->reason,
                     "detail", *program->detail ? program->detail : NULL,
                     "way_out", reason_way_out(program->reason),
                     "count", json_from_count(program->count),
                     "compile_ns", json_from_count(program->compile_ns),
                     "total_ns", json_from_count(program->total_ns),
                     "at_ms", json_from_count(program->at_ms),
                     "pid", json_from_count(program->pid),
                     "job", program->job);
    /* clang-format on */
}

void uncached_program_print(const Pb__UncachedProgram *program) {
    const char *way_out = reason_way_out(program->reason);
    ReasonText cause = reason_cause(program->reason, program->detail);

    styled_print(STYLE_BOLD, "%s", program->name);
    printf(", %s ago: %s by pid %u in %s", age_readable(program->at_ms).text,
           reason_is_about_tracing(program->reason) ? "traced" : "compiled", program->pid,
           ns_readable(program->compile_ns).text);
    if (program->count > 1)
        printf("; %s times in %s so far", count_readable(program->count).text,
               ns_readable(program->total_ns).text);
    styled_print(STYLE_WARNING, "\n  Not cached (%s).", program->reason);
    if (*cause.text)
        printf(" %s", cause.text);
    printf("\n%s%s%s", way_out ? "  " : "", way_out ? way_out : "", way_out ? ".\n" : "");
}

#define PROGRAM_FORMAT "  %-30s %5s %9s  %s\n"

void uncached_programs_print(const Pb__Counters *counters) {
    if (counters->n_uncached_programs == 0)
        return;
    styled_print(STYLE_BOLD, "\n" PROGRAM_FORMAT, "NOT CACHED, BY PROGRAM", "COUNT", "TIME",
                 "NAME");
    for (size_t i = 0; i < MIN(counters->n_uncached_programs, PROGRAMS_SHOWN); i++) {
        const Pb__UncachedProgram *program = counters->uncached_programs[i];
        printf(PROGRAM_FORMAT, program->reason, count_readable(program->count).text,
               ns_readable(program->total_ns).text, program->name);
    }
    puts("  `oncecache explain NAME` says why, and what to do.");
}
