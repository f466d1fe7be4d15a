/* Lists and counts a namespace's entries, including those that are not on disk yet. */
#pragma once

#include "daemon/store/catalog.h"

/* Gives one page of at most `limit` entries from `first` on, for message_free(). */
Status listing_page(const Catalog *catalog, const Address *first, size_t limit,
                    Pb__Listing **listing);

/* Sets the gauges for the namespace's entries, bytes and pending writes. */
Status listing_count(const Catalog *catalog, const Namespace *space,
                     uint64_t counters[COUNTER_COUNT]);

bool listing_has_entries(const Catalog *catalog, const Namespace *space);

/* Gives every namespace that has entries on disk, and the store's own sizes, for message_free(). */
Status listing_namespaces(const Catalog *catalog, const Settings *settings,
                          Pb__Overview **overview);
