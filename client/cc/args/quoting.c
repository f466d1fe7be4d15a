#include "client/cc/args/quoting.h"

#include <ctype.h>

#include "client/cc/util/uncacheable.h"

typedef struct QuotingRules {
    const char *ambiguous;           /* outside quotes */
    const char *ambiguous_in_quotes; /* between double quotes */
    const char *escaped_in_quotes;   /* what a backslash escapes there; NULL means everything */
} QuotingRules;

static const QuotingRules all_rules[] = {
    [QUOTING_GNU] = {"", "", NULL},
    [QUOTING_NVCC] = {"'\\", "\\", ""},
    [QUOTING_SHELL] = {"$`;&|<>()*?[{~#", "$`", "$`\"\\"},
};

static bool backslash_escapes(const QuotingRules *rules, char quote, char next) {
    return !quote || !rules->escaped_in_quotes || strchr(rules->escaped_in_quotes, next);
}

/* Copies one unquoted word from `*at` to `*out`, and advances both. */
static Status word_read(const QuotingRules *rules, const char **at, const char *end, char **out) {
    char quote = 0;

    while (*at < end && (quote || !isspace((uint8_t) * *at))) {
        char c = *(*at)++;
        /* Between single quotes, gcc treats a backslash as an escape and sh does not. */
        const char *ambiguous = quote == '\'' ? "\\"
                                : quote       ? rules->ambiguous_in_quotes
                                              : rules->ambiguous;
        if (strchr(ambiguous, c) || (c == '\\' && (*at == end || **at == '\0' || **at == '\n')))
            return error_uncacheable(UNCACHEABLE_QUOTING, "cannot tell how the tool reads a '%c'",
                                     c ? c : '0');
        if (c == '\\' && backslash_escapes(rules, quote, **at))
            *(*out)++ = *(*at)++;
        else if (c == quote)
            quote = 0;
        else if (!quote && (c == '"' || c == '\''))
            quote = c;
        else
            *(*out)++ = c;
    }
    *(*out)++ = '\0';
    return quote ? error_uncacheable(UNCACHEABLE_QUOTING, "a quote is not closed") : ONCECACHE_OK;
}

Status quoting_split(Arena *arena, Quoting quoting, Bytes text, StrList *words) {
    const char *at = text.data, *end = text.data + text.size;
    char *out = arena_allocate(arena, text.size + 1);

    while (at < end) {
        if (isspace((uint8_t)*at)) {
            at++;
            continue;
        }
        const char *word = out;
        TRY(word_read(&all_rules[quoting], &at, end, &out));
        strlist_add(arena, words, word);
    }
    return ONCECACHE_OK;
}
