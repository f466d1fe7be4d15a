#include "client/cli/format/lease_table.h"

#include <stdio.h>
#include <string.h>

#include "client/cli/format/format.h"

#define ROW_FORMAT "%-12s %8s %7s  %-22s %-*s%s"

static uint64_t compile_age(const void *item) {
    const Pb__Compile *compile = *(Pb__Compile *const *)item;
    return compile->holder ? compile->holder->for_ms : 0;
}

static int compile_compare(const void *left, const void *right) {
    return (compile_age(left) < compile_age(right)) - (compile_age(left) > compile_age(right));
}

Status compiles_query(oncecache_client *client, bool all, Frame *reply) {
    Pb__Leases leases = PB__LEASES__INIT;

    leases.all = all;
    TRY(query_always(client, REQUEST(LEASES, leases, &leases), PB__REPLY__BODY_COMPILES, reply));

    Pb__Compiles *compiles = frame_reply(reply)->compiles;
    if (compiles->n_compiles > 1)
        qsort(compiles->compiles, compiles->n_compiles, sizeof(Pb__Compile *), compile_compare);
    return ONCECACHE_OK;
}

CompileRow compile_row(const Pb__Compile *compile, bool with_namespace) {
    char holder[2 * WORD_MAX] = "(restarting)", space[64] = "";
    int space_width = with_namespace ? 12 : 0;
    CompileRow row;

    if (with_namespace)
        snprintf(space, sizeof space, "%s ", compile ? compile->space : "NAMESPACE");
    if (!compile) {
        snprintf(row.text, sizeof row.text, ROW_FORMAT, "KEY", "AGE", "WAITERS", "HOLDER",
                 space_width, space, "NAME");
        return row;
    }
    if (compile->holder)
        snprintf(holder, sizeof holder, "%u %s%s", compile->holder->pid,
                 *compile->holder->host ? "on " : compile->holder->label, compile->holder->host);
    snprintf(row.text, sizeof row.text, ROW_FORMAT, digest_readable(compile->digest).text,
             duration_readable(compile_age(&compile)).text, count_readable(compile->n_waiters).text,
             holder, space_width, space, compile->name);
    return row;
}

bool compiles_span_namespaces(const Pb__Compiles *compiles) {
    char own[32];

    snprintf(own, sizeof own, "uid:%u", geteuid());
    for (size_t i = 0; i < compiles->n_compiles; i++)
        if (strcmp(compiles->compiles[i]->space, own) != 0)
            return true;
    return false;
}
