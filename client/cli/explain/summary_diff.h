/* Says in words how two summaries differ. Each function prints nothing if they do not. */
#pragma once

#include <stdio.h>

#include "client/cli/explain/summary.h"

typedef struct SummaryDiff {
    const Summary *before, *after;
    bool full; /* lists every change, and not only the first few */
} SummaryDiff;

/* Arguments, operators and constants: "constant 0.001 → 0.003". */
Status summary_diff_print_program(const SummaryDiff *diff, FILE *out);

/* What is worth saying only if those are the same: results, attributes and intermediate shapes. */
Status summary_diff_print_details(const SummaryDiff *diff, FILE *out);

/* For ITEM_SETTING and ITEM_OPTION: "jax_enable_x64 False → True". */
Status summary_diff_print_values(const SummaryDiff *diff, ItemKind kind, FILE *out);
