/*
 * Finds entries by a key, the start of a key, a name or a pattern.
 *
 * A name such as `face` can also be the start of a key. The key wins, here or in the fleet, so that
 * no name can change what a script gets for a key. Names are searched only on this host, because
 * the fleet has no index of them.
 */
#include "client/cli/matches.h"

#include <string.h>

#include "client/cli/format/format.h"
#include "client/cli/selection.h"
#include "client/common/terminal.h"
#include "proto/message.h"

/* Longer hex is not searched for as a name once it has found a key, as that reads every entry. */
#define HEX_WORD_MAX 7

typedef struct NameSearch {
    const char *pattern;
    Vector *matches;
    bool is_exact; /* whether `matches` have the pattern itself as their name */
} NameSearch;

static Status match_append(Vector *matches, const Pb__Entry *entry) {
    Match match = {.published_ms = entry->published_ms,
                   .has_attachments = entry->attachment_count > 0 || entry->fleet_attachments > 0};

    memcpy(match.digest, entry->key->digest.data, DIGEST_SIZE);
    return vector_append(matches, &match, sizeof match);
}

static Status name_consider(void *context, const Pb__Listed *listed) {
    NameSearch *search = context;
    bool is_exact = strcmp(listed->entry->key->name, search->pattern) == 0;

    if (entry_is_auxiliary(listed->entry) && !name_is_bookkeeping(search->pattern))
        return ONCECACHE_OK;
    /* A pasted name with brackets means that name, and not what it matches as a pattern. */
    if (is_exact && !search->is_exact)
        search->matches->count = 0;
    search->is_exact |= is_exact;
    return is_exact == search->is_exact ? match_append(search->matches, listed->entry)
                                        : ONCECACHE_OK;
}

static int match_compare(const void *left_item, const void *right_item) {
    const Match *left = left_item, *right = right_item;

    if (left->published_ms != right->published_ms)
        return left->published_ms > right->published_ms ? -1 : 1;
    return memcmp(left->digest, right->digest, DIGEST_SIZE);
}

static Status names_search(oncecache_client *client, const char *pattern, Vector *matches) {
    Selection named = {.client = client, .name = pattern, .doing = "searching"};

    TRY(selection_visit(&named, name_consider, &(NameSearch){pattern, matches}));
    vector_sort(matches, sizeof(Match), match_compare);
    return ONCECACHE_OK;
}

static Status hidden_name_report(oncecache_client *client, const char *prefix) {
    AUTO(vector_clear) Vector named = {0};

    if (strlen(prefix) <= HEX_WORD_MAX)
        TRY(names_search(client, prefix, &named));
    if (named.count > 0)
        say("taking %s as the start of a key; for the program of that name, write '[%c]%s'", prefix,
            prefix[0], prefix + 1);
    return ONCECACHE_OK;
}

/* OK or MISS. */
static Status key_search(oncecache_client *client, const char *prefix, Vector *matches) {
    AUTO(frame_clear) Frame page = {0};
    const Pb__Listed *listed;

    TRY(query_pull(client, prefix, false));
    Status status = query_prefix(client, prefix, &page, &listed);
    if (status != ONCECACHE_OK)
        return status;
    TRY(hidden_name_report(client, prefix));
    return match_append(matches, listed->entry);
}

Status matches_find(oncecache_client *client, const char *text, Vector *matches) {
    bool is_prefix = query_check_prefix(text) >= 0;

    /* An empty operand probably comes from an unset shell variable. */
    if (!*text)
        return error_set(ONCECACHE_E_INVALID, "the key or name is empty");
    if (is_prefix) {
        Status status = key_search(client, text, matches);
        if (status != ONCECACHE_MISS)
            return status;
    }
    TRY(names_search(client, text, matches));
    if (matches->count > 0)
        return ONCECACHE_OK;
    if (text_is_hex(text) && !is_prefix)
        return error_set(ONCECACHE_E_INVALID,
                         "no entry is named '%.80s', and a key has %d to %d hex digits", text,
                         PREFIX_DIGITS_MIN, 2 * DIGEST_SIZE);
    say("there is no entry %s '%s'; `oncecache ls` lists them",
        is_prefix ? "with the key or name" : "on this host named", text);
    return ONCECACHE_MISS;
}

Status match_read(oncecache_client *client, const Match *match, Frame *page,
                  const Pb__Listed **listed) {
    ProtobufCBinaryData digest = bytes_view(match->digest, DIGEST_SIZE);
    Status status = query_listed(client, digest, page, listed);

    if (status == ONCECACHE_MISS)
        say("the entry %s has just been removed", digest_readable(digest).text);
    return status;
}
