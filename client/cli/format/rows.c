#include "client/cli/format/rows.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "client/cli/format/format.h"
#include "client/cli/format/json.h"
#include "client/common/terminal.h"
#include "proto/digest.h"

#define ROW_FORMAT "%-*.*s %10s %9s %6s %9s  %-9s %s%s"

/* People need only a key's start. A pipe gets all of it, which stays unique. */
static int key_width(void) {
    static int width;

    if (width == 0)
        width = isatty(STDOUT_FILENO) ? 12 : 2 * DIGEST_SIZE;
    return width;
}

char *row_format(const Rows *rows, const Pb__Listed *listed) {
    const Pb__Entry *entry = listed->entry;
    char hex[DIGEST_HEX_SIZE], *row;

    if (rows->form == ROWS_JSON) {
        AUTO(json_decref) json_t *object = json_from_listed(listed);
        return json_dumps(object, 0);
    }
    hex_encode(hex, entry->key->digest.data, DIGEST_SIZE);
    if (rows->form == ROWS_KEYS)
        return strdup(hex);
    int size = asprintf(&row, ROW_FORMAT, key_width(), key_width(), hex,
                        size_readable(parts_size(PARTS_OF(entry))).text,
                        ns_readable(entry->compile_ns).text, count_readable(listed->hits).text,
                        age_readable(entry->published_ms).text, compiler_readable(entry->key).text,
                        entry->key->name, listed->pinned ? " (pinned)" : "");
    return size < 0 ? NULL : row;
}

Status rows_print_text(Rows *rows, const char *row) {
    bool first = rows->printed++ == 0;

    if (!row)
        return error_no_memory();
    progress_erase();
    if (rows->form == ROWS_TABLE && first) {
        styled_print(STYLE_BOLD, ROW_FORMAT, key_width(), key_width(), "KEY", "SIZE", "COMPILE",
                     "HITS", "AGE", "COMPILER", "NAME", "");
        putchar('\n');
    }
    int size = rows->form == ROWS_JSON ? printf("%s\n  %s", first ? "[" : ",", row) : puts(row);
    return size < 0 ? error_from_errno("cannot write the output") : ONCECACHE_OK;
}

Status rows_print(Rows *rows, const Pb__Listed *listed) {
    AUTO(free) char *row = row_format(rows, listed);
    return rows_print_text(rows, row);
}

void rows_end(const Rows *rows) {
    if (rows->form == ROWS_JSON)
        puts(rows->printed > 0 ? "\n]" : "[]");
}
