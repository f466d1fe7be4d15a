/*
 * Hit counts that are collected in memory and flushed in bulk, so that a hit does not write to
 * disk. If a flush fails its counts are lost, which only affects the order of eviction.
 */
#pragma once

#include "daemon/store/writer.h"

typedef struct HitCount HitCount;

typedef struct HitBuffer {
    HitCount *unflushed, *flushing;
    HitCount *flushed; /* on disk, and kept in `flushing` until the last hold ends */
    unsigned holds;
} HitBuffer;

void hit_buffer_add(HitBuffer *buffer, const Address *address);
void hit_buffer_forget(HitBuffer *buffer, const Address *address);

/* Adds the hits that are not on disk yet to `row`. */
void hit_buffer_apply(const HitBuffer *buffer, const Address *address, UsageRow *row);

/* Between these two calls, hit_buffer_apply() also works on a row that was read a while ago. */
void hit_buffer_hold(HitBuffer *buffer);
void hit_buffer_release(HitBuffer *buffer);

void hit_buffer_flush(HitBuffer *buffer, Writer *writer);
