/*
 * The order of eviction: Greedy-Dual-Size-Frequency. An entry's priority is a clock, plus the
 * compile time that the entry saves for each stored byte. The lowest priority is evicted first, and
 * the clock advances to it. So an entry that was last used long ago, at a lower clock, ages without
 * being rewritten.
 */
#pragma once

#include <stdint.h>

/* Priorities and the clock are opaque, start at 0, and compare as integers. */
typedef uint64_t Priority;

/* For an entry that has just been published or hit. */
Priority gdsf_priority(Priority clock, uint64_t hits, uint64_t compile_ns, uint64_t stored_bytes);
