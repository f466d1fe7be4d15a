#include "base/quantity.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

/* Far above any real value, and far enough below overflow to add to a clock. */
#define QUANTITY_MAX (UINT64_C(1) << 60)

typedef struct Unit {
    const char *spellings; /* separated by spaces */
    uint64_t scale;
} Unit;

static const Unit size_units[] = {
    {"b byte bytes", 1},      {"k ki kib", KIB}, {"m mi mib", MIB}, {"g gi gib", GIB},
    {"t ti tib", 1024 * GIB}, {"kb", 1000},      {"mb", 1000000},   {"gb", 1000000000},
    {"tb", 1000000000000},    {NULL, 0},
};

static const Unit duration_units[] = {
    {"s sec secs second seconds", 1000},
    {"ms msec millisecond milliseconds", 1},
    {"m min mins minute minutes", 60000},
    {"h hr hrs hour hours", 3600000},
    {"d day days", 86400000},
    {"w week weeks", 604800000},
    {NULL, 0},
};

/* The first is the unit of a bare number, and has no spelling. */
static const Unit fraction_units[] = {{"", FRACTION_WHOLE}, {"%", FRACTION_WHOLE / 100}, {NULL, 0}};

static const Unit *unit_find(const Unit *units, const char *name, size_t length) {
    for (const Unit *unit = units; unit->spellings; unit++) {
        for (const char *word = unit->spellings; *word;) {
            size_t word_length = strcspn(word, " ");
            if (word_length == length && strncasecmp(word, name, length) == 0)
                return unit;
            word += word_length + (word[word_length] == ' ');
        }
    }
    return NULL;
}

static const char *skip_blanks(const char *text) {
    return text + strspn(text, " \t");
}

/* Not strtod(), which follows the host program's locale and takes "inf" and "0x10". */
static bool number_read(const char **cursor, long double *number) {
    long double digits = 0, divisor = 1;
    bool any = false, fraction = false;

    for (;; ++*cursor) {
        if (**cursor == '.' && !fraction) {
            fraction = true;
        } else if (**cursor >= '0' && **cursor <= '9') {
            digits = digits * 10 + (**cursor - '0');
            divisor *= fraction ? 10 : 1;
            any = true;
        } else {
            *number = digits / divisor;
            return any;
        }
    }
}

/* Sums up to `max_terms` of "number unit". Only a lone number may go without: it gets units[0]. */
static bool quantity_parse(const char *text, const Unit *units, int max_terms, uint64_t *value) {
    long double total = 0, number;
    int terms = 0;

    for (text = skip_blanks(text); *text; terms++) {
        if (terms == max_terms || !number_read(&text, &number))
            return false;
        text = skip_blanks(text);
        size_t length = strcspn(text, "0123456789. \t");
        const Unit *unit = !*text && terms == 0 ? units : unit_find(units, text, length);
        if (!unit)
            return false;
        total += number * (long double)unit->scale;
        text = skip_blanks(text + length);
    }
    if (terms == 0 || !(total <= QUANTITY_MAX))
        return false;
    *value = (uint64_t)(total + 0.5L);
    return true;
}

Status size_parse(const char *text, uint64_t *bytes) {
    if (!quantity_parse(text, size_units, 1, bytes))
        return error_set(ONCECACHE_E_INVALID, "'%s' is not a size such as 512M or 1.5 GiB", text);
    return ONCECACHE_OK;
}

Status duration_parse(const char *text, uint64_t *ms) {
    if (!quantity_parse(text, duration_units, 6, ms))
        return error_set(ONCECACHE_E_INVALID, "'%s' is not a duration such as 90s or 2h", text);
    return ONCECACHE_OK;
}

Status age_parse(const char *text, uint64_t *ms) {
    TRY(duration_parse(text, ms));
    if (tolower((unsigned char)text[strlen(text) - 1]) == 'm')
        return error_set(ONCECACHE_E_INVALID, "'%s' could be minutes or months; write min or days",
                         text);
    if (text[strspn(text, "0123456789.")] == '\0' && *ms > 0)
        return error_set(ONCECACHE_E_INVALID, "'%s' needs a unit, such as %sd", text, text);
    return ONCECACHE_OK;
}

Status fraction_parse(const char *text, uint64_t *share) {
    uint64_t parsed;

    if (!quantity_parse(text, fraction_units, 1, &parsed) || parsed == 0 || parsed > FRACTION_WHOLE)
        return error_set(ONCECACHE_E_INVALID,
                         "'%s' is not a fraction above 0 and up to 1, such as 0.1 or 10%%", text);
    *share = parsed;
    return ONCECACHE_OK;
}

static Readable tenths_readable(uint64_t value, uint64_t scale, const char *unit) {
    uint64_t tenths = (uint64_t)((long double)value * 10 / (long double)scale + 0.5L);
    Readable readable;

    if (scale == 1)
        snprintf(readable.text, sizeof readable.text, "%" PRIu64 " %s", value, unit);
    else
        snprintf(readable.text, sizeof readable.text, "%" PRIu64 ".%u %s", tenths / 10,
                 (unsigned)(tenths % 10), unit);
    return readable;
}

Readable size_readable(uint64_t bytes) {
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t power = 0;

    while (power + 1 < COUNT_OF(names) && bytes >> (10 * (power + 1)))
        power++;
    return tenths_readable(bytes, UINT64_C(1) << (10 * power), names[power]);
}

Readable duration_readable(uint64_t ms) {
    static const Unit shown[] = {{"d", 86400000}, {"h", 3600000}, {"min", 60000}};

    for (size_t i = 0; i < COUNT_OF(shown); i++)
        if (ms >= 2 * shown[i].scale)
            return tenths_readable(ms, shown[i].scale, shown[i].spellings);
    return ms >= 1000 ? tenths_readable(ms, 1000, "s") : tenths_readable(ms, 1, "ms");
}
