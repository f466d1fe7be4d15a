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

/* MADV_COLLAPSE overrides this setting, but whoever chose "never" has had trouble with them. */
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
    uint8_t *room = mmap(NULL, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return NULL;

    size_t lead = -(uintptr_t)room % HUGE_PAGE_SIZE;
    if (mmap(room + lead, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, (off_t)offset) ==
        MAP_FAILED) {
        munmap(room, reserved);
        return NULL;
    }
    if (lead > 0)
        munmap(room, lead);
    munmap(room + lead + mapped, HUGE_PAGE_SIZE - lead);
    return room + lead;
}

static bool step_add(int fd, size_t from, size_t size) {
    uint64_t began = steady_ms();

    /* Only what is not all hole is collapsed. */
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
