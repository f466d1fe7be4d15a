#include "client/cli/format/rows.h"

#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/text.h"
#include "client/cli/format/format.h"
#include "client/cli/format/json.h"
#include "client/cli/selection.h"
#include "client/common/terminal.h"
#include "proto/digest.h"

/* The columns before the name. */
#define COLUMNS_FORMAT "%-*.*s %10s %9s %5s %9s  %-8s "
#define OWN_LINE "\n    "

/* People need only a key's start. A pipe gets all of it, which stays unique. */
static int key_width(void) {
    static int width;

    if (width == 0)
        width = isatty(STDOUT_FILENO) ? 12 : 2 * DIGEST_SIZE;
    return width;
}

static size_t screen_width(void) {
    static size_t width;
    struct winsize size;

    if (width == 0)
        width = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col
                                                                                : SIZE_MAX;
    return width;
}

/* A name that does not fit gets its own line. It is never cut, so that it can be pasted. */
static char *table_row_format(const Pb__Listed *listed, const char *hex) {
    const Pb__Entry *entry = listed->entry;
    const char *marker = entry_is_marker(entry) ? " (marker)" : "";
    const char *pinned = listed->pinned ? " (pinned)" : "";
    char columns[DIGEST_HEX_SIZE + 6 * sizeof(Readable)], *row;

    size_t used = (size_t)snprintf(
        columns, sizeof columns, COLUMNS_FORMAT, key_width(), key_width(), hex,
        size_readable(parts_size(PARTS_OF(entry))).text, ns_readable(entry->compile_ns).text,
        count_readable(listed->hits).text, age_readable(entry->published_ms).text,
        compiler_readable(entry->key).text);
    bool fits = used + strlen(entry->key->name) + strlen(marker) + strlen(pinned) <= screen_width();
    int size = asprintf(&row, "%s%s%s%s%s", columns, fits ? "" : OWN_LINE, entry->key->name, marker,
                        pinned);
    return size < 0 ? NULL : row;
}

char *row_format(const Rows *rows, const Pb__Listed *listed) {
    const Pb__Entry *entry = listed->entry;
    char hex[DIGEST_HEX_SIZE];

    if (rows->form == ROWS_JSON) {
        AUTO(json_decref) json_t *object = json_from_listed(listed);
        return json_dumps(object, 0);
    }
    if (rows->form == ROWS_NAMES)
        return strdup(entry->key->name);
    hex_encode(hex, entry->key->digest.data, DIGEST_SIZE);
    return rows->form == ROWS_KEYS ? strdup(hex) : table_row_format(listed, hex);
}

Status rows_print_text(Rows *rows, const char *row) {
    bool first = rows->printed++ == 0;

    if (!row)
        return error_no_memory();
    progress_erase();
    if (rows->form == ROWS_TABLE && first) {
        styled_print(STYLE_BOLD, COLUMNS_FORMAT "NAME", key_width(), key_width(), "KEY", "SIZE",
                     "COMPILE", "HITS", "AGE", "COMPILER");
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
