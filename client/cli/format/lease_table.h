/* The compiles in flight as a table, for `leases` and `top`. */
#pragma once

#include "client/lib/client.h"

/* Fills `reply` with Compiles, the longest-running first. */
Status compiles_query(oncecache_client *client, bool all, Frame *reply);

typedef struct CompileRow {
    char text[512];
} CompileRow;

/* A NULL `compile` gives the heading. */
CompileRow compile_row(const Pb__Compile *compile, bool with_namespace);

/* Whether any is outside the user's private namespace, so that the table needs that column. */
bool compiles_span_namespaces(const Pb__Compiles *compiles);
