/*
 * Huge pages for memfds, which make them about three times as fast to fill and to read, and far
 * quicker to free. Linux 6.1 and later give them on request, with no setting changed. Where it
 * does not, all works as well on small pages.
 */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

#define HUGE_PAGE_SIZE (2 * MIB)

/*
 * Fills the memfd with zeroed huge pages from `from` to `to`, which are multiples of their size.
 * What it held there may be overwritten. False if huge pages are off, or too scarce to ask again.
 */
bool huge_pages_add(int fd, size_t from, size_t to);

/*
 * Maps read-only, at an address where huge pages can be mapped whole. NULL on failure.
 *
 * The mapping is private. Linux before 6.7 refuses even a read-only MAP_SHARED of a memfd that is
 * sealed against writing, and a shared mapping made earlier would prevent the sealing. As nothing
 * is written through it, all processes still share one copy of the pages.
 */
void *huge_pages_map(int fd, size_t offset, size_t size);
