/*
 * The order of eviction: Greedy-Dual-Size-Frequency. An entry is worth the compile time that it
 * saves for each byte, on top of a floor. The least worth goes first, and the floor rises to it;
 * so what was last used long ago, from a lower floor, ages without anything being rewritten.
 */
#pragma once

#include <stdint.h>

/* Worths are opaque, start at 0, and compare as numbers. */
typedef uint64_t Priority;

/* For an entry that has just been published or hit. */
Priority gdsf_priority(Priority clock, uint64_t hits, uint64_t compile_ns, uint64_t stored_bytes);
