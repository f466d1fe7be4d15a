/* Entries one to a line: as a table, as a JSON list, or as bare keys or names. */
#pragma once

#include "base/error.h"
#include "wire.pb-c.h"

typedef enum RowForm {
    ROWS_TABLE,
    ROWS_JSON,
    ROWS_KEYS,
    ROWS_NAMES,
} RowForm;

typedef struct Rows {
    RowForm form;
    uint64_t printed;
} Rows;

/* For free(). NULL if memory ran out. */
char *row_format(const Rows *rows, const Pb__Listed *listed);
Status rows_print_text(Rows *rows, const char *row);
Status rows_print(Rows *rows, const Pb__Listed *listed);
void rows_end(const Rows *rows);
