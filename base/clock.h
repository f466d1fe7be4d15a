/* The clocks: a steady one for intervals, the calendar for what is stored, and CPU time. */
#pragma once

#include <stdint.h>
#include <sys/resource.h>
#include <time.h>

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_SECOND (1000 * NS_PER_MS)

static inline uint64_t timespec_ns(struct timespec time) {
    return (uint64_t)time.tv_sec * 1000 * NS_PER_MS + (uint64_t)time.tv_nsec;
}

static inline struct timespec timespec_from_ms(uint64_t ms) {
    return (struct timespec){.tv_sec = (time_t)(ms / 1000),
                             .tv_nsec = (long)(ms % 1000 * NS_PER_MS)};
}

static inline uint64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return timespec_ns(now);
}

static inline uint64_t steady_ms(void) {
    return clock_ns(CLOCK_MONOTONIC) / NS_PER_MS;
}

static inline uint64_t calendar_ms(void) {
    return clock_ns(CLOCK_REALTIME) / NS_PER_MS;
}

/* The CPU time of this process, and of the children that it has waited for. */
static inline uint64_t cpu_used_ns(void) {
    struct rusage children = {0};

    getrusage(RUSAGE_CHILDREN, &children);
    return clock_ns(CLOCK_PROCESS_CPUTIME_ID) +
           (uint64_t)(children.ru_utime.tv_sec + children.ru_stime.tv_sec) * NS_PER_SECOND +
           (uint64_t)(children.ru_utime.tv_usec + children.ru_stime.tv_usec) * 1000;
}

typedef struct Stopwatch {
    uint64_t began_ns, began_cpu_ns;
} Stopwatch;

typedef struct TimeUsed {
    uint64_t wall_ns, cpu_ns;
} TimeUsed;

/* The CPU time is taken inside the wall time, so that one core never seems to be more than one. */
static inline Stopwatch stopwatch_start(void) {
    uint64_t began_ns = clock_ns(CLOCK_MONOTONIC);

    return (Stopwatch){began_ns, cpu_used_ns()};
}

static inline TimeUsed stopwatch_read(Stopwatch watch) {
    uint64_t cpu_ns = cpu_used_ns() - watch.began_cpu_ns;

    return (TimeUsed){clock_ns(CLOCK_MONOTONIC) - watch.began_ns, cpu_ns};
}

/* A sum that stops at "never" instead of wrapping into the past. */
static inline uint64_t time_after(uint64_t now, uint64_t interval) {
    return interval > UINT64_MAX - now ? UINT64_MAX : now + interval;
}
