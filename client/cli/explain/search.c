/*
 * The daemon's log of recent misses is searched first. If it has nothing on the topic, stored
 * entries count as misses, since each was compiled once. Then, in one pass over the store, each
 * miss is compared with the earlier entries of its name and the compiles in the log, to find the
 * nearest.
 */
#include "client/cli/explain/search.h"

#include "client/cli/query.h"
#include "client/cli/selection.h"
#include "proto/message.h"

static void miss_info_clear(MissInfo *item) {
    message_free(item->missed);
    message_free(item->current);
    message_free(item->nearest);
    message_free(item->in_use);
    summary_clear_cleanup(&item->summary);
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

/* Finds the key's entry, and from its summary when the worker started. */
static Status miss_info_prepare(oncecache_client *client, MissInfo *item) {
    AUTO(frame_clear) Frame page = {0};
    const Pb__Listed *listed;

    item->run_began_ms = UINT64_MAX;
    Status status = query_listed(client, item->missed->key->digest, &page, &listed);
    if (status != ONCECACHE_OK)
        return status;
    TRY(message_clone(listed->entry, &item->current));
    TRY(summary_parse(item->current->summary, &item->summary));

    const SummaryItem *started = summary_first(&item->summary, ITEM_STARTED);
    /* Another worker may have compiled it, long after this miss. */
    uint64_t started_ms = started ? strtoull(started->item.text, NULL, 10) : UINT64_MAX;
    if (started_ms <= item->missed->at_ms)
        item->run_began_ms = started_ms;
    return ONCECACHE_OK;
}

static bool entry_is_earlier_namesake(const Pb__Entry *entry, const Pb__Missed *missed) {
    return *entry->key->name && names_are_alike(entry->key->name, missed->key->name) &&
           entry_here_ms(entry) <= missed->at_ms &&
           !bytes_equal(entry->key->digest, missed->key->digest);
}

static Status miss_info_consider(MissInfo *item, const Candidate *candidate) {
    Subject subject = {item->missed, &item->summary, item->run_began_ms};
    bool is_in_use = candidate_is_in_use(&subject, candidate);
    Pb__Entry **nearest = is_in_use ? &item->in_use : &item->nearest;
    Distance *best = is_in_use ? &item->in_use_distance : &item->distance, distance;

    item->has_namesakes = true;
    if (!candidate_is_nearer(&subject, candidate, *nearest ? best : NULL, &distance))
        return ONCECACHE_OK;
    *best = distance;
    message_free(take(*nearest));
    return message_clone(candidate->listed->entry, nearest);
}

static void miss_info_decide(MissInfo *item) {
    if (!item->in_use ||
        (item->nearest && !in_use_is_nearer(&item->in_use_distance, &item->distance)))
        return;
    message_free(item->nearest);
    item->nearest = take(item->in_use);
    item->distance = item->in_use_distance;
}

static Status entry_consider(MissList *miss_list, const Pb__Listed *listed) {
    AUTO(summary_clear) Summary summary = {0};

    for (size_t i = 0; i < miss_list->misses.count; i++) {
        MissInfo *item = (MissInfo *)miss_list->misses.items + i;
        if (!entry_is_earlier_namesake(listed->entry, item->missed))
            continue;
        if (!summary.text)
            TRY(summary_parse(listed->entry->summary, &summary));
        TRY(miss_info_consider(item, &(Candidate){listed, &summary}));
    }
    return ONCECACHE_OK;
}

/* The compiles in the miss log, sorted by key, which is also the order of the store's entries. */
typedef struct Merge {
    MissList *miss_list;
    Pb__Missed **next, **end;
} Merge;

static int digest_order(ProtobufCBinaryData left, ProtobufCBinaryData right) {
    return memcmp(left.data, right.data, DIGEST_SIZE);
}

static bool miss_is_compile(const Pb__Missed *missed) {
    return missed->key && missed->key->digest.len == DIGEST_SIZE &&
           strcmp(missed->outcome, "lease") == 0;
}

static int compile_compare(const void *left, const void *right) {
    return digest_order((*(Pb__Missed *const *)left)->key->digest,
                        (*(Pb__Missed *const *)right)->key->digest);
}

/* The log also knows compiles whose entries have gone since, or are not published yet. */
static Status compile_consider(MissList *miss_list, const Pb__Missed *missed,
                               const Pb__Listed *stored) {
    Pb__Listed listed = PB__LISTED__INIT;
    Pb__Entry entry = PB__ENTRY__INIT;

    if (stored)
        entry = *stored->entry;
    entry.key = missed->key;
    entry.published_ms = missed->at_ms + 1;
    entry.arrived_ms = 0;
    entry.host = "";
    entry.job = missed->job;
    entry.pid = missed->pid;
    listed.entry = &entry;
    listed.last_hit_ms = stored ? stored->last_hit_ms : 0;
    return entry_consider(miss_list, &listed);
}

static Status entry_merge(void *context, const Pb__Listed *listed) {
    Merge *merge = context;
    ProtobufCBinaryData digest = listed->entry->key->digest;

    for (; merge->next < merge->end; merge->next++) {
        int order = digest_order((*merge->next)->key->digest, digest);
        if (order > 0)
            break;
        /* If the key was compiled again, its present entry has the summary of the first too. */
        if (order < 0 || strcmp((*merge->next)->job, listed->entry->job) != 0 ||
            (*merge->next)->pid != listed->entry->pid)
            TRY(compile_consider(merge->miss_list, *merge->next, order == 0 ? listed : NULL));
    }
    return entry_consider(merge->miss_list, listed);
}

static Status nearest_find(Selection *everything, const Pb__Journal *miss_log,
                           MissList *miss_list) {
    AUTO(vector_clear) Vector compiles = {0};

    for (size_t i = 0; i < miss_list->misses.count; i++)
        TRY(miss_info_prepare(everything->client, (MissInfo *)miss_list->misses.items + i));
    for (size_t i = 0; i < miss_log->n_misses; i++)
        if (miss_is_compile(miss_log->misses[i]))
            TRY(vector_append(&compiles, &miss_log->misses[i], sizeof(Pb__Missed *)));
    vector_sort(&compiles, sizeof(Pb__Missed *), compile_compare);

    Merge merge = {miss_list, compiles.items, compiles.items};
    if (compiles.count > 0)
        merge.end += compiles.count;
    TRY(selection_visit(everything, entry_merge, &merge));
    while (merge.next < merge.end)
        TRY(compile_consider(miss_list, *merge.next++, NULL));
    for (size_t i = 0; i < miss_list->misses.count; i++)
        miss_info_decide((MissInfo *)miss_list->misses.items + i);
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
    return miss_list->misses.count > 0
               ? nearest_find(&everything, frame_reply(&reply)->journal, miss_list)
               : ONCECACHE_OK;
}
