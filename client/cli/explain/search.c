/*
 * The daemon's log of recent misses is searched first. If it has nothing on the topic, stored
 * entries count as misses, since each was compiled once. Then every entry, and every compile in the
 * log, is compared with each miss, to find the nearest earlier one of the same name.
 */
#include "client/cli/explain/search.h"

#include "client/cli/explain/key_diff.h"
#include "client/cli/query.h"
#include "client/cli/selection.h"
#include "proto/message.h"

static void miss_info_clear(MissInfo *item) {
    message_free(item->missed);
    message_free(item->current);
    message_free(item->nearest);
}

void miss_list_clear_cleanup(MissList *miss_list) {
    for (size_t i = 0; i < miss_list->misses.count; i++)
        miss_info_clear((MissInfo *)miss_list->misses.items + i);
    free(miss_list->misses.items);
}

typedef struct Search {
    MissList *miss_list;
    const char *topic;
    uint64_t limit;
} Search;

static bool search_is_about(const Search *search, const Pb__Key *key) {
    const char *topic = search->topic;

    return !topic || name_matches(topic, key->name) ||
           (query_check_prefix(topic) >= 0 && digest_starts_with(key->digest, topic));
}

static int miss_info_compare(const void *left_item, const void *right_item) {
    uint64_t left = ((const MissInfo *)left_item)->missed->at_ms;
    uint64_t right = ((const MissInfo *)right_item)->missed->at_ms;
    return (left > right) - (left < right);
}

/* Keeps the latest. */
static void search_trim(const Search *search) {
    Vector *misses = &search->miss_list->misses;
    size_t excess = misses->count - MIN(misses->count, search->limit);
    MissInfo *items = misses->items;

    if (excess == 0)
        return;
    for (size_t i = 0; i < excess; i++)
        miss_info_clear(&items[i]);
    misses->count -= excess;
    memmove(items, items + excess, misses->count * sizeof *items);
    search->miss_list->earlier += excess;
}

static Status search_add(const Search *search, const Pb__Missed *missed) {
    AUTO(message_free) Pb__Missed *copy = NULL;

    TRY(message_clone(missed, &copy));
    TRY(vector_append(&search->miss_list->misses, &(MissInfo){.missed = copy}, sizeof(MissInfo)));
    copy = NULL;
    return ONCECACHE_OK;
}

static Status miss_log_search(const Pb__Journal *miss_log, const Search *search) {
    for (size_t i = 0; i < miss_log->n_misses; i++)
        if (miss_log->misses[i]->key && search_is_about(search, miss_log->misses[i]->key))
            TRY(search_add(search, miss_log->misses[i]));
    return ONCECACHE_OK;
}

/* An entry shows that its key once missed, even if the miss log has dropped it. */
static Status entry_search(void *context, const Pb__Listed *listed) {
    const Search *search = context;
    Vector *misses = &search->miss_list->misses;
    Pb__Missed missed = PB__MISSED__INIT;

    if (!search_is_about(search, listed->entry->key))
        return ONCECACHE_OK;
    missed.key = listed->entry->key;
    missed.at_ms = entry_here_ms(listed->entry);
    missed.count = 1;
    missed.outcome = listed->entry->arrived_ms ? "downloaded"
                     : listed->entry->imported ? "imported"
                                               : "published";
    missed.pid = listed->entry->pid;
    missed.job = listed->entry->job;
    TRY(search_add(search, &missed));
    if (misses->count / 2 > search->limit) {
        vector_sort(misses, sizeof(MissInfo), miss_info_compare);
        search_trim(search);
    }
    return ONCECACHE_OK;
}

/*
 * A job has many programs of one name, and they differ from each other less than any does from its
 * counterpart under another compiler. So the nearest is an entry from another job whose unit has
 * the same text.
 */
static Distance distance_measure(const Pb__Missed *missed, const Pb__Entry *entry) {
    Differences differences = keys_compare(entry->key, missed->key);
    bool alike =
        strcmp(key_field_text(entry->key, "unit"), key_field_text(missed->key, "unit")) == 0;
    bool same_job = *missed->job && strcmp(entry->job, missed->job) == 0;
    size_t visible = 0;

    for (size_t i = 0; i < differences.count; i++)
        visible += pair_is_visible(&differences.items[i]);
    if (entry->key->n_fields == 0)
        visible = SIZE_MAX;
    return (Distance){
        {!alike, alike && same_job, visible, differences.count, UINT64_MAX - entry->published_ms}};
}

static bool distance_is_less(const Distance *left, const Distance *right) {
    for (size_t i = 0; i < COUNT_OF(left->members); i++)
        if (left->members[i] != right->members[i])
            return left->members[i] < right->members[i];
    return false;
}

static Status miss_info_consider(MissInfo *item, const Pb__Entry *entry) {
    const Pb__Missed *missed = item->missed;

    if (bytes_equal(entry->key->digest, missed->key->digest))
        return entry->n_parts > 0 ? message_clone(entry, &item->current) : ONCECACHE_OK;
    if (!*entry->key->name || strcmp(entry->key->name, missed->key->name) != 0 ||
        entry_here_ms(entry) > missed->at_ms)
        return ONCECACHE_OK;

    Distance distance = distance_measure(missed, entry);
    /* Prefer the stored entry to the log's record of it, as only the entry has IRs. */
    bool completes = item->nearest && entry->n_parts > 0 &&
                     bytes_equal(item->nearest->key->digest, entry->key->digest);
    if (item->nearest && !completes && !distance_is_less(&distance, &item->distance))
        return ONCECACHE_OK;
    item->distance = distance;
    message_free(take(item->nearest));
    return message_clone(entry, &item->nearest);
}

static Status entry_consider(void *context, const Pb__Listed *listed) {
    MissList *miss_list = context;

    for (size_t i = 0; i < miss_list->misses.count; i++)
        TRY(miss_info_consider((MissInfo *)miss_list->misses.items + i, listed->entry));
    return ONCECACHE_OK;
}

/* The log also knows compiles whose entries have been evicted since. */
static Status miss_log_consider(const Pb__Journal *miss_log, MissList *miss_list) {
    for (size_t i = 0; i < miss_log->n_misses; i++) {
        const Pb__Missed *missed = miss_log->misses[i];
        Pb__Entry entry = PB__ENTRY__INIT;
        entry.key = missed->key;
        entry.published_ms = missed->at_ms + 1;
        entry.job = missed->job;
        if (missed->key && strcmp(missed->outcome, "lease") == 0)
            TRY(entry_consider(miss_list, &(Pb__Listed){.entry = &entry}));
    }
    return ONCECACHE_OK;
}

Status miss_list_find(oncecache_client *client, const char *topic, uint64_t limit,
                      MissList *miss_list) {
    AUTO(frame_clear) Frame reply = {0};
    Selection everything = {.client = client, .doing = "searching"};
    Search search = {miss_list, topic, limit};
    Pb__Misses misses = PB__MISSES__INIT;

    TRY(query_always(client, REQUEST(MISSES, misses, &misses), PB__REPLY__BODY_JOURNAL, &reply));
    TRY(miss_log_search(frame_reply(&reply)->journal, &search));
    if (topic && miss_list->misses.count == 0) {
        TRY(selection_visit(&everything, entry_search, &search));
        vector_sort(&miss_list->misses, sizeof(MissInfo), miss_info_compare);
    }
    search_trim(&search);
    TRY(miss_log_consider(frame_reply(&reply)->journal, miss_list));
    return miss_list->misses.count > 0 ? selection_visit(&everything, entry_consider, miss_list)
                                       : ONCECACHE_OK;
}
