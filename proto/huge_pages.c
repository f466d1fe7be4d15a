#include "proto/huge_pages.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/clock.h"

/* Older C libraries lack the name. */
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

/* Each call stops all cores for a moment, so it covers several pages. */
#define STEP_SIZE (8 * HUGE_PAGE_SIZE)
/* A step takes 2 ms where memory is free. Past this, the kernel is compacting or reclaiming. */
#define STEP_MS_MAX 100

static bool are_allowed;

/* MADV_COLLAPSE overrides this setting, but an administrator who chose "never" has a reason. */
static void setting_read(void) {
    AUTO(close) int fd = open("/sys/kernel/mm/transparent_hugepage/enabled", O_RDONLY | O_CLOEXEC);
    char text[64] = "";

    are_allowed = fd >= 0 && read(fd, text, sizeof text - 1) > 0 && !strstr(text, "[never]");
}

void *huge_pages_map(int fd, size_t offset, size_t size) {
    if (size < HUGE_PAGE_SIZE) {
        void *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, (off_t)offset);
        return data == MAP_FAILED ? NULL : data;
    }
    size_t page = (size_t)getpagesize(), mapped = (size + page - 1) / page * page;
    size_t reserved = mapped + HUGE_PAGE_SIZE;
    uint8_t *area = mmap(NULL, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED)
        return NULL;

    size_t lead = -(uintptr_t)area % HUGE_PAGE_SIZE;
    if (mmap(area + lead, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, (off_t)offset) ==
        MAP_FAILED) {
        munmap(area, reserved);
        return NULL;
    }
    if (lead > 0)
        munmap(area, lead);
    munmap(area + lead + mapped, HUGE_PAGE_SIZE - lead);
    return area + lead;
}

static bool step_add(int fd, size_t from, size_t size) {
    uint64_t began = steady_ms();

    /* The kernel skips a huge page's range if it is one hole, so write a byte into each. */
    for (size_t end = from + HUGE_PAGE_SIZE; end <= from + size; end += HUGE_PAGE_SIZE)
        if (pwrite(fd, "", 1, (off_t)end - 1) != 1)
            return false;
    void *data = huge_pages_map(fd, from, size);
    if (!data)
        return false;
    bool collapsed = madvise(data, size, MADV_COLLAPSE) == 0;
    munmap(data, size);
    return collapsed && steady_ms() - began < STEP_MS_MAX;
}

bool huge_pages_add(int fd, size_t from, size_t to) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, setting_read);
    for (; are_allowed && from < to; from += STEP_SIZE)
        if (!step_add(fd, from, MIN(to - from, STEP_SIZE)))
            return false;
    return are_allowed;
}
