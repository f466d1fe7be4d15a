#include "client/cli/selection.h"

#include <fnmatch.h>
#include <string.h>

#include "base/clock.h"
#include "client/cli/format/format.h"
#include "client/cli/query.h"
#include "client/common/terminal.h"
#include "proto/digest.h"
#include "proto/message.h"
#include "proto/parts.h"

static Status age_option_parse(const Invocation *invocation, size_t option, uint64_t *time_ms) {
    uint64_t age = 0, now = calendar_ms();

    TRY(option_duration(invocation, option, &age));
    if (option_value(invocation, option))
        *time_ms = MAX(now - MIN(now, age), 1);
    return ONCECACHE_OK;
}

Status selection_parse(const Invocation *invocation, char **keys, Selection *selection) {
    *selection = (Selection){
        .client = invocation->client,
        .keys = *keys ? keys : NULL,
        .name = option_value(invocation, SELECT_NAME),
        .compiler = option_value(invocation, SELECT_COMPILER),
        .pinned = option_value(invocation, SELECT_PINNED) != NULL,
    };
    for (size_t option = 0; option < SELECT_COUNT; option++)
        selection->filters |= option_value(invocation, option) != NULL;
    /* An empty value probably comes from an unset shell variable, and would match every entry. */
    if (selection->compiler && !*selection->compiler)
        return error_set(ONCECACHE_E_INVALID, "--compiler is empty");
    for (; *keys; keys++)
        if (query_check_prefix(*keys) < 0)
            return error_set(ONCECACHE_E_INVALID, "%s; for a name, use --name", error_message());
    TRY(age_option_parse(invocation, SELECT_OLDER_THAN, &selection->published_before_ms));
    TRY(age_option_parse(invocation, SELECT_NEWER_THAN, &selection->published_after_ms));
    TRY(age_option_parse(invocation, SELECT_UNUSED_FOR, &selection->used_before_ms));
    TRY(option_size(invocation, SELECT_LARGER_THAN, &selection->size_min));
    if (option_value(invocation, SELECT_LARGER_THAN))
        selection->size_min = time_after(selection->size_min, 1);
    return ONCECACHE_OK;
}

static bool selection_matches(const Selection *selection, const Pb__Listed *listed) {
    const Pb__Entry *entry = listed->entry;

    if (selection->name && !name_matches(selection->name, entry->key->name))
        return false;
    if (selection->compiler &&
        !strcasestr(key_field_text(entry->key, "compiler"), selection->compiler))
        return false;
    if (selection->published_before_ms && entry->published_ms > selection->published_before_ms)
        return false;
    if (selection->used_before_ms && listed_used_ms(listed) > selection->used_before_ms)
        return false;
    return entry->published_ms >= selection->published_after_ms &&
           parts_size(PARTS_OF(entry)) >= selection->size_min &&
           (listed->pinned || !selection->pinned);
}

bool name_matches(const char *pattern, const char *name) {
    /* Names may hold brackets, and are pasted as they are. */
    return strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0;
}

bool entry_is_marker(const Pb__Entry *entry) {
    /* As the torch adapter writes them (narrowing.py). A marker has its graph's name and fields. */
    static const char *const texts[] = {"This graph depends on the rank.\n",
                                        "This graph depends on the host.\n"};
    uint8_t digest[DIGEST_SIZE];

    for (size_t i = 0; i < COUNT_OF(texts) && entry->n_parts == 1; i++)
        if (entry->parts[0]->size == strlen(texts[i]) &&
            digest_of(texts[i], strlen(texts[i]), digest) >= 0 &&
            bytes_equal(entry->parts[0]->sha256, bytes_view(digest, DIGEST_SIZE)))
            return true;
    return false;
}

bool entry_is_auxiliary(const Pb__Entry *entry) {
    return name_is_bookkeeping(entry->key->name) || entry_is_marker(entry);
}

static bool keys_name_earlier(char **first, char **key, const Pb__Listed *listed) {
    while (first < key && !digest_starts_with(listed->entry->key->digest, *first))
        first++;
    return first < key;
}

static Status keys_visit(Selection *selection, EntryVisitor *visit, void *context) {
    Status status = ONCECACHE_OK;

    for (char **key = selection->keys; *key && status != STATUS_STOP; key++) {
        AUTO(frame_clear) Frame page = {0};
        const Pb__Listed *listed;
        status = query_prefix(selection->client, *key, &page, &listed);
        if (status == ONCECACHE_MISS)
            say("there is no entry %s; `oncecache ls` lists them", *key);
        if (status == ONCECACHE_OK && selection_matches(selection, listed) &&
            !keys_name_earlier(selection->keys, key, listed))
            status = visit(context, listed);
        TRY(status);
        selection->missed |= status == ONCECACHE_MISS;
    }
    return ONCECACHE_OK;
}

static Status pages_visit(const Selection *selection, EntryVisitor *visit, void *context) {
    uint8_t first[DIGEST_SIZE] = {0};

    for (uint64_t seen = 0;;) {
        AUTO(frame_clear) Frame page = {0};
        TRY(query_page(selection->client, bytes_view(first, sizeof first), 0, &page));

        const Pb__Listing *listing = frame_reply(&page)->listing;
        for (size_t i = 0; i < listing->n_entries; i++) {
            const Pb__Listed *listed = listing->entries[i];
            const uint8_t *digest = listed->entry->key->digest.data;
            /* Keys are hashes and come in order, so a key's first bytes show the progress. */
            if (selection->doing)
                progress_show(selection->doing, (uint64_t)digest[0] << 8 | digest[1], UINT16_MAX,
                              "%s", entries_readable(seen++).text);
            Status status =
                selection_matches(selection, listed) ? visit(context, listed) : ONCECACHE_OK;
            if (status < 0 || status == STATUS_STOP)
                return MIN(status, ONCECACHE_OK);
        }
        if (listing->next.len != sizeof first)
            return ONCECACHE_OK;
        memcpy(first, listing->next.data, sizeof first);
    }
}

Status selection_visit(Selection *selection, EntryVisitor *visit, void *context) {
    Status status = selection->keys ? keys_visit(selection, visit, context)
                                    : pages_visit(selection, visit, context);

    progress_erase();
    return status;
}
