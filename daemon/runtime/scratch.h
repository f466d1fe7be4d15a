/* Memory for a reply that is put together from borrowed pieces, packed, and dropped as a whole. */
#pragma once

#include <protobuf-c/protobuf-c.h>

typedef struct Scratch {
    struct ScratchBlock *blocks;
} Scratch;

/* Zeroed. */
void *scratch_allocate(Scratch *scratch, size_t count, size_t size);
void *scratch_message(Scratch *scratch, const ProtobufCMessageDescriptor *type);
void scratch_clear(Scratch *scratch);

static inline void scratch_clear_cleanup(Scratch *scratch) {
    scratch_clear(scratch);
}

/* Room for a repeated field of messages. */
#define SCRATCH_LIST(scratch, count) scratch_allocate(scratch, count, sizeof(void *))
