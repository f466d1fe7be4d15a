/* Use counts, gathered in memory and flushed now and then, so that a hit writes nothing. */
#pragma once

#include "daemon/store/writer.h"

typedef struct HitCount HitCount;

typedef struct HitBuffer {
    HitCount *unflushed, *flushing;
} HitBuffer;

void hit_buffer_add(HitBuffer *buffer, const Address *address);
void hit_buffer_forget(HitBuffer *buffer, const Address *address);

/* Adds what is not yet flushed to `line`. */
void hit_buffer_apply(const HitBuffer *buffer, const Address *address, UsageRow *row);

void hit_buffer_flush(HitBuffer *buffer, Writer *writer);
