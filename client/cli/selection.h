/* Choosing entries, by key or by filter, in the same way for every command. */
#pragma once

#include "client/common/command.h"
#include "proto/parts.h"

/* These come first in a command's table of options. */
enum {
    SELECT_NAME,
    SELECT_COMPILER,
    SELECT_OLDER_THAN,
    SELECT_NEWER_THAN,
    SELECT_UNUSED_FOR,
    SELECT_LARGER_THAN,
    SELECT_PINNED,
    SELECT_COUNT
};

#define SELECTION_OPTIONS                                                                          \
    [SELECT_NAME] = {"name", 0, OPTION_VALUE, "PATTERN",                                           \
                     "only with this name; * and ? match any"},                                    \
    [SELECT_COMPILER] = {"compiler", 0, OPTION_VALUE, "TEXT",                                      \
                         "only whose compiler has this text in it"},                               \
    [SELECT_OLDER_THAN] = {"older-than", 0, OPTION_VALUE, "AGE",                                   \
                           "only published before then, such as 30d"},                             \
    [SELECT_NEWER_THAN] = {"newer-than", 0, OPTION_VALUE, "AGE", "only published since then"},     \
    [SELECT_UNUSED_FOR] = {"unused-for", 0, OPTION_VALUE, "AGE",                                   \
                           "only neither published nor hit since then"},                           \
    [SELECT_LARGER_THAN] = {"larger-than", 0, OPTION_VALUE, "SIZE",                                \
                            "only where a hit loads more than this"},                              \
    [SELECT_PINNED] = {"pinned", 0, OPTION_FLAG, NULL, "only pinned ones"}

/* Zeroed, with a client, it is every entry. */
typedef struct Selection {
    oncecache_client *client;
    char **keys; /* or their starts; NULL for all */
    bool filters;
    const char *name, *compiler;
    uint64_t published_before_ms, published_after_ms, used_before_ms; /* 0 for any */
    uint64_t size_min;
    bool pinned;

    const char *doing; /* for a progress bar, or NULL for none */
    bool missed;       /* a key had no entry, and the user has been told */
} Selection;

/* A malformed key is refused here, before anything is done to the others. */
Status selection_parse(const Invocation *invocation, char **keys, Selection *selection);

/* STOP ends the walk. */
typedef Status EntryVisitor(void *context, const Pb__Listed *listed);

/* In the order of the keys, holding one page at a time. */
Status selection_visit(Selection *selection, EntryVisitor *visit, void *context);

static inline uint64_t listed_used_ms(const Pb__Listed *listed) {
    return MAX(listed->last_hit_ms, entry_here_ms(listed->entry));
}

/* Whether the entry only says that its graph is stored under a key with the rank or the host. */
bool entry_is_marker(const Pb__Entry *entry);

/* Whether the entry is for oncecache's own use, and holds no program. */
bool entry_is_auxiliary(const Pb__Entry *entry);

/* A shell's pattern, or the name itself. */
bool name_matches(const char *pattern, const char *name);
