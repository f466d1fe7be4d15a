/* Lists a namespace's entries, including those that are not on disk yet. */
#pragma once

#include "daemon/store/catalog.h"

/* Runs on the loop, and borrows `listing`. */
typedef void ListingDone(void *context, Status status, Pb__Listing *listing);

/* Reads one page of at most `limit` entries from `first` on, on the thread pool. */
void listing_start(Catalog *catalog, const Address *first, size_t limit, ListingDone *done,
                   void *context);
