/* Use counts, gathered in memory and flushed now and then, so that a hit writes nothing. */
#pragma once

#include "daemon/store/writer.h"

typedef struct HitCount HitCount;

typedef struct Hits {
    HitCount *unflushed, *flushing;
} Hits;

void hits_note(Hits *hits, const Address *address);
void hits_forget(Hits *hits, const Address *address);

/* Adds what is not yet flushed to `line`. */
void hits_add_unflushed(const Hits *hits, const Address *address, Line *line);

void hits_flush(Hits *hits, Writer *writer);
