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

/* A screen with fewer columns gets shorter keys and no COMPILER, to leave room for the names. */
#define WIDE_SCREEN 100
#define NAME_WIDTH_MIN 12

static size_t screen_width(void) {
    static size_t width;
    struct winsize size;

    if (width == 0)
        width = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col
                                                                                : SIZE_MAX;
    return width;
}

typedef struct Columns {
    char text[DIGEST_HEX_SIZE + 6 * sizeof(Readable)];
} Columns;

/* Those before the name. People need only a key's start. A pipe gets all of it, which stays unique.
 */
static Columns columns_format(const char *key, const char *size, const char *compile,
                              const char *hits, const char *age, const char *compiler) {
    static int key_width;
    Columns columns;

    if (key_width == 0)
        key_width = isatty(STDOUT_FILENO) ? 12 : 2 * DIGEST_SIZE;
    if (screen_width() < WIDE_SCREEN)
        snprintf(columns.text, sizeof columns.text, "%-8.8s %10s %8s %5s %8s ", key, size, compile,
                 hits, age);
    else
        snprintf(columns.text, sizeof columns.text, "%-*.*s %10s %9s %5s %9s  %-8s ", key_width,
                 key_width, key, size, compile, hits, age, compiler);
    return columns;
}

/* The bytes of the first `count` characters. */
static size_t characters_size(const char *text, size_t count) {
    size_t size = 0;

    while (text[size] && ((text[size] & 0xc0) == 0x80 || count-- > 0))
        size++;
    return size;
}

static size_t character_count(const char *text) {
    size_t count = 0;

    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

/* A name that does not fit loses its middle, as names often differ in their ends: -backward, _0. */
static char *table_row_format(const Pb__Listed *listed, const char *hex) {
    const Pb__Entry *entry = listed->entry;
    const char *marker = entry_is_marker(entry) ? " (marker)" : "";
    const char *pinned = listed->pinned ? " (pinned)" : "", *name = entry->key->name;
    Columns columns =
        columns_format(hex, size_readable(parts_size(PARTS_OF(entry))).text,
                       ns_readable(entry->compile_ns).text, count_readable(listed->hits).text,
                       age_readable(entry->published_ms).text, compiler_readable(entry->key).text);
    size_t used = strlen(columns.text) + strlen(marker) + strlen(pinned);
    size_t room = MAX(screen_width(), used + NAME_WIDTH_MIN) - used, length = character_count(name);
    size_t start = strlen(name), end = start;
    char *row;

    if (length > room) {
        start = characters_size(name, room / 2);
        end = characters_size(name, length - (room - 1) / 2);
    }
    int size = asprintf(&row, "%s%.*s%s%s%s%s", columns.text, (int)start, name,
                        length > room ? "…" : "", name + end, marker, pinned);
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
        styled_print(STYLE_BOLD, "%sNAME",
                     columns_format("KEY", "SIZE", "COMPILE", "HITS", "AGE", "COMPILER").text);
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
