#include "daemon/config/settings_file.h"

#include <ctype.h>
#include <ini.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "daemon/runtime/allocate.h"

#define LINE_SIZE 4096
#define LINES_MAX 100000
#define NAME_SIZE 256
#define BLANKS " \t\f\v"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

typedef struct Seen {
    char name[NAME_SIZE];
    int line;
    struct Seen *next;
} Seen;

typedef struct Reading {
    Settings *settings;
    FILE *file;
    char folder[PATH_MAX];
    int line;
    char text[LINE_SIZE]; /* that line, before inih cuts it up */
    Seen *seen;
    Failure failure; /* on `line`, where the reading then stops */
} Reading;

/* Reads up to any of the three line endings. MISS at the end of the file. */
static Status line_read(FILE *file, char *line, size_t capacity) {
    size_t length = 0;
    int c;

    while ((c = getc(file)) != EOF && c != '\n' && c != '\r') {
        if (c == '\0')
            return error_set(ONCECACHE_E_INVALID,
                             "this is not text, or is UTF-16: save it as UTF-8");
        /* inih takes a full buffer for the start of a longer line. */
        if (length + 3 >= capacity)
            return error_set(ONCECACHE_E_INVALID, "the line is longer than %zu bytes", length);
        line[length++] = (char)c;
    }
    line[length] = '\0';
    if (c == '\r' && (c = getc(file)) != '\n')
        ungetc(c, file);
    if (ferror(file))
        return error_from_errno("cannot read it");
    return c == EOF && length == 0 ? ONCECACHE_MISS : ONCECACHE_OK;
}

/* Removes indentation, which inih would take as a continuation of the value above. */
static Status line_tidy(char *line) {
    size_t skipped = strncmp(line, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;

    for (char *space; (space = strstr(line, NO_BREAK_SPACE));)
        memset(space, ' ', 2);
    skipped += strspn(line + skipped, BLANKS);
    memmove(line, line + skipped, strlen(line + skipped) + 1);

    /* inih would silently drop whatever follows a section's name. */
    const char *after = line[0] == '[' ? strchr(line, ']') : NULL;
    if (after && !strchr("#;", after[1 + strspn(after + 1, BLANKS)]))
        return error_set(ONCECACHE_E_INVALID, "a [section] needs a line of its own");
    return ONCECACHE_OK;
}

static char *on_next_line(char *line, int capacity, void *context) {
    Reading *reading = context;

    if (reading->failure.status < 0)
        return NULL;
    Status status = ++reading->line > LINES_MAX
                        ? error_set(ONCECACHE_E_INVALID, "the file has too many lines")
                        : line_read(reading->file, line, MIN((size_t)capacity, LINE_SIZE));
    if (status == ONCECACHE_OK)
        status = line_tidy(line);
    if (failure_keep(&reading->failure, status) != ONCECACHE_OK)
        return NULL;
    memcpy(reading->text, line, strlen(line) + 1);
    return line;
}

static bool comment_starts(const char *text, const char *at) {
    return strchr("#;", *at) && (at == text || isblank((unsigned char)at[-1]));
}

static char *text_cut(char *text, char *end) {
    while (end > text && isspace((unsigned char)end[-1]))
        end--;
    *end = '\0';
    return text;
}

/* Takes off the quotes, straight or typographic, and a comment. Works in place. */
static Status value_unwrap(char *text, char **value) {
    static const char *const quotes[][2] = {{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}};

    for (size_t i = 0; i < COUNT_OF(quotes); i++) {
        if (strncmp(text, quotes[i][0], strlen(quotes[i][0])) != 0)
            continue;
        *value = text + strlen(quotes[i][0]);
        char *end = strstr(*value, quotes[i][1]);
        const char *rest = end ? end + strlen(quotes[i][1]) : "";
        if (!end || !strchr("#;", rest[strspn(rest, BLANKS)]))
            return error_set(ONCECACHE_E_INVALID, "quotes must enclose the whole value");
        *end = '\0';
        return ONCECACHE_OK;
    }

    char *end = text;
    while (*end && !comment_starts(text, end))
        end++;
    *value = text_cut(text, end);
    return ONCECACHE_OK;
}

/* A command keeps its quotes for the shell, unless they enclose all of it and it names no file. */
static void command_unwrap(char *text, char **value) {
    char copy[LINE_SIZE], quote = '\0', *end = text, *inner;

    memcpy(copy, text, strlen(text) + 1);
    if (value_unwrap(copy, &inner) >= 0 && inner != copy && access(inner, F_OK) < 0) {
        *value = memcpy(text, inner, strlen(inner) + 1);
        return;
    }
    for (; *end && (quote || !comment_starts(text, end)); end++)
        if (*end == quote)
            quote = '\0';
        else if (!quote && strchr("\"'", *end))
            quote = *end;
    *value = text_cut(text, end);
}

/* [namespace team], [namespace "team"] and [namespace:team] are all [namespace.team]. */
static void name_join(char name[NAME_SIZE], const char *section, const char *key) {
    static const char separators[] = BLANKS ".:\"'";
    size_t used = 0;

    while (*(section += strspn(section, separators)) && used < NAME_SIZE / 2) {
        int length = (int)MIN(strcspn(section, separators), NAME_SIZE / 4);
        used += (size_t)snprintf(name + used, NAME_SIZE - used, "%.*s.", length, section);
        section += length;
    }
    snprintf(name + used, NAME_SIZE - used, "%s", key);
    for (char *c = name + used; *c; c++)
        if (*c == '-' || *c == ' ')
            *c = '_';
}

static Status name_note(Reading *reading, const char *name) {
    for (const Seen *seen = reading->seen; seen; seen = seen->next)
        if (strcasecmp(seen->name, name) == 0)
            return error_set(ONCECACHE_E_INVALID, "%s is already set on line %d", name, seen->line);

    Seen *seen = NEW(Seen);
    snprintf(seen->name, sizeof seen->name, "%s", name);
    seen->line = reading->line;
    LL_PREPEND(reading->seen, seen);
    return ONCECACHE_OK;
}

static Status assignment_apply(Reading *reading, const char *section, const char *key) {
    char name[NAME_SIZE], *value, *text = strpbrk(reading->text, "=:");

    /* Some builds of inih accept a key without a value. */
    if (!text)
        return error_set(ONCECACHE_E_INVALID, "expected [section] or key = value");
    text += 1 + strspn(text + 1, BLANKS);
    name_join(name, section, key);
    if (strcasecmp(name, "fleet.credential_process") == 0)
        command_unwrap(text, &value);
    else
        TRY(value_unwrap(text, &value));
    TRY(name_note(reading, name));
    return settings_set(reading->settings, name, value, reading->folder);
}

static int on_assignment(void *context, const char *section, const char *key, const char *value) {
    Reading *reading = context;

    (void)value; /* inih cuts it at " ;", even between quotes */
    return failure_keep(&reading->failure, assignment_apply(reading, section, key)) >= 0;
}

Status config_parse(Settings *settings, FILE *file, const char *path) {
    Reading reading = {.settings = settings, .file = file};

#ifdef INIH_HAS_OPTIONS
    /* Only Debian's build of inih has this variable. Elsewhere a line may have 200 bytes. */
    ini_max_line = LINE_SIZE;
#endif
    TRY(path_absolute(reading.folder, path));
    path_parent(reading.folder, reading.folder);
    int first_bad_line = ini_parse_stream(on_next_line, &reading, on_assignment, &reading);
    for (Seen *seen; (seen = reading.seen); free(seen))
        reading.seen = seen->next;

    if (first_bad_line > 0 && (reading.failure.status >= 0 || first_bad_line < reading.line))
        return error_set(ONCECACHE_E_INVALID, "%s:%d: expected [section] or key = value", path,
                         first_bad_line);
    if (reading.failure.status < 0)
        return error_set(ONCECACHE_E_INVALID, "%s:%d: %s", path, reading.line,
                         reading.failure.message);
    return first_bad_line < 0 ? error_no_memory() : ONCECACHE_OK;
}

Status config_read(Settings *settings, const char *path, bool optional) {
    AUTO(fclose) FILE *file = fopen(path, "re");

    if (!file)
        return optional && errno == ENOENT ? ONCECACHE_OK
                                           : error_from_errno("cannot read %s", path);
    return config_parse(settings, file, path);
}
