/* oncecache ls: what is in the cache. */
#include <inttypes.h>
#include <stdio.h>

#include "base/quantity.h"
#include "base/vector.h"
#include "client/cli/format/rows.h"
#include "client/cli/selection.h"
#include "client/common/terminal.h"
#include "proto/digest.h"
#include "proto/parts.h"

enum {
    SORT = SELECT_COUNT,
    REVERSE,
    LIMIT,
    QUIET,
    ALL,
    BARE_NAMES
};

/* As the option lists them. */
typedef enum Order {
    BY_KEY,
    BY_NAME,
    BY_SIZE,
    BY_COMPILE,
    BY_HITS,
    BY_AGE,
    BY_USED,
} Order;

/* A row that waits to be sorted. It is small, as there may be a million. */
typedef struct SortedRow {
    uint64_t rank, position;
    char *name, *text;
} SortedRow;

typedef struct Listing {
    Rows rows;
    size_t order;
    bool reverse;
    uint64_t limit, seen;
    bool hides_auxiliary;
    uint64_t hidden, hidden_bytes;
    Vector sorted;
} Listing;

/* Like ls(1): the largest and the newest come first. */
static uint64_t listed_rank(const Pb__Listed *listed, Order order) {
    const uint64_t numbers[] = {
        [BY_SIZE] = parts_size(PARTS_OF(listed->entry)),
        [BY_COMPILE] = listed->entry->compile_ns,
        [BY_HITS] = listed->hits,
        [BY_AGE] = listed->entry->published_ms,
        [BY_USED] = listed_used_ms(listed),
    };
    return UINT64_MAX - numbers[order];
}

static int sorted_compare(const void *left_item, const void *right_item, void *context) {
    const SortedRow *left = left_item, *right = right_item;
    int order = left->name ? strverscmp(left->name, right->name) : 0;

    if (order == 0)
        order = (left->rank > right->rank) - (left->rank < right->rank);
    if (order == 0)
        order = left->position > right->position ? 1 : -1;
    return ((const Listing *)context)->reverse ? -order : order;
}

static void sorted_cut(Listing *listing, uint64_t kept) {
    for (SortedRow *sorted = listing->sorted.items; listing->sorted.count > kept;) {
        free(sorted[--listing->sorted.count].name);
        free(sorted[listing->sorted.count].text);
    }
}

static void sorted_sort(Listing *listing) {
    if (listing->sorted.count > 1)
        qsort_r(listing->sorted.items, listing->sorted.count, sizeof(SortedRow), sorted_compare,
                listing);
    sorted_cut(listing, listing->limit);
}

static void listing_clear_cleanup(Listing *listing) {
    sorted_cut(listing, 0);
    free(listing->sorted.items);
}

static Status entry_buffer(Listing *listing, const Pb__Listed *listed) {
    AUTO(free) char *text = row_format(&listing->rows, listed);
    AUTO(free) char *name = listing->order == BY_NAME ? strdup(listed->entry->key->name) : NULL;

    if (!text || (listing->order == BY_NAME && !name))
        return error_no_memory();
    SortedRow sorted = {listed_rank(listed, listing->order), listing->seen++, name, text};
    TRY(vector_append(&listing->sorted, &sorted, sizeof sorted));
    text = name = NULL;
    /* Drop rows past --limit now and then, so that memory does not grow with the store. */
    if (listing->sorted.count / 2 > listing->limit)
        sorted_sort(listing);
    return ONCECACHE_OK;
}

static bool listing_streams(const Listing *listing) {
    return listing->order == BY_KEY && !listing->reverse;
}

/* Inductor's test programs, as its adapter names them (cpp.py). They are compiles, but not the
 * user's. */
static bool name_is_compiler_check(const char *name) {
    static const char start[] = "compiler check";
    return strncmp(name, start, strlen(start)) == 0;
}

static Status entry_list(void *context, const Pb__Listed *listed) {
    Listing *listing = context;

    if (listing->hides_auxiliary &&
        (entry_is_auxiliary(listed->entry) || name_is_compiler_check(listed->entry->key->name))) {
        listing->hidden++;
        listing->hidden_bytes += parts_size(PARTS_OF(listed->entry));
        return ONCECACHE_OK;
    }
    if (!listing_streams(listing))
        return entry_buffer(listing, listed);
    TRY(rows_print(&listing->rows, listed));
    if (listing->rows.printed < listing->limit)
        return ONCECACHE_OK;
    /* The rest of the store is not read, so the count would be wrong. */
    listing->hidden = 0;
    return STATUS_STOP;
}

/* On stderr, so that a pipe gets only rows. */
static void hidden_report(const Listing *listing) {
    if (listing->hidden == 0 || listing->rows.form != ROWS_TABLE)
        return;
    fflush(stdout);
    say("%" PRIu64 " auxiliary %s (%s) left out; --all lists %s", listing->hidden,
        listing->hidden == 1 ? "entry" : "entries", size_readable(listing->hidden_bytes).text,
        listing->hidden == 1 ? "it" : "them");
}

static Status form_choose(const Invocation *invocation, RowForm *form) {
    bool keys = option_value(invocation, QUIET), names = option_value(invocation, BARE_NAMES);

    if (names && (keys || invocation->json))
        return error_set(ONCECACHE_E_INVALID, "--bare-names cannot go with --quiet or --json");
    *form = invocation->json ? ROWS_JSON : keys ? ROWS_KEYS : names ? ROWS_NAMES : ROWS_TABLE;
    return ONCECACHE_OK;
}

/* Scripts get every entry, and so does a user who asks for auxiliary ones by key or by name. */
static bool auxiliary_is_wanted(const Invocation *invocation, const Selection *selection,
                                RowForm form) {
    return form == ROWS_JSON || form == ROWS_KEYS || option_value(invocation, ALL) ||
           selection->keys ||
           (selection->name &&
            (name_is_bookkeeping(selection->name) || name_is_compiler_check(selection->name)));
}

static int ls(Invocation *invocation) {
    AUTO(listing_clear)
    Listing listing = {
        .reverse = option_value(invocation, REVERSE) != NULL,
        .limit = UINT64_MAX,
    };
    Selection selection;

    TRY(selection_parse(invocation, invocation->operands, &selection));
    TRY(option_choice(invocation, SORT, &listing.order));
    TRY(option_count(invocation, LIMIT, &listing.limit));
    TRY(form_choose(invocation, &listing.rows.form));
    listing.hides_auxiliary = !auxiliary_is_wanted(invocation, &selection, listing.rows.form);

    /* A bar would get in the way of rows that reach the terminal through a pager, or mid-line. */
    if (!listing_streams(&listing) || (isatty(STDOUT_FILENO) && !invocation->json))
        selection.doing = "listing";
    TRY(selection_visit(&selection, entry_list, &listing));
    sorted_sort(&listing);
    for (size_t i = 0; i < listing.sorted.count; i++)
        TRY(rows_print_text(&listing.rows, ((SortedRow *)listing.sorted.items)[i].text));
    rows_end(&listing.rows);
    hidden_report(&listing);
    return selection.missed ? EXIT_MISS : EXIT_DONE;
}

const Command ls_command = {
    .name = "ls",
    .operands = "[KEY]...",
    .operand_count = OPERANDS_ANY,
    .summary = "List the cached programs",
    .details = "SIZE is what a hit loads, and COMPILE is how long the compile took. Rows are in\n"
               "the order of the keys. Sorted by a number or a time, the largest or latest come\n"
               "first. A terminal gets the start of each key, and what fits of each name. A pipe\n"
               "gets all of both. The table leaves out auxiliary entries, such as autotuning\n"
               "results and Inductor's compiler checks. --json and --quiet include them.",
    .example = "oncecache ls --sort compile --limit 10\n"
               "oncecache ls --name 'jit_train*' --newer-than 2h\n"
               "oncecache ls --compiler 'jaxlib 0.9' --json",
    .options =
        {
            SELECTION_OPTIONS,
            [SORT] = {"sort", 's', OPTION_VALUE, "key|name|size|compile|hits|age|used",
                      "the order of the rows"},
            [REVERSE] = {"reverse", 'r', OPTION_FLAG, NULL, "reverse the order"},
            [LIMIT] = {"limit", 'n', OPTION_VALUE, "COUNT", "print at most this many rows"},
            [QUIET] = {"quiet", 'q', OPTION_FLAG, NULL, "print only the keys"},
            [ALL] = {"all", 'a', OPTION_FLAG, NULL, "list auxiliary entries too"},
            [BARE_NAMES] = {"bare-names", 0, OPTION_FLAG, NULL, "print only the names"},
        },
    .prints_data = true,
    .administers = true,
    .run = ls,
};
