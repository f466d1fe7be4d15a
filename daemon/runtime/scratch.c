#include "daemon/runtime/scratch.h"

#include "daemon/runtime/allocate.h"

typedef struct ScratchBlock {
    struct ScratchBlock *next;
    max_align_t data[];
} ScratchBlock;

void *scratch_allocate(Scratch *scratch, size_t count, size_t size) {
    ScratchBlock *block = allocate(1, sizeof *block + count * size);

    block->next = scratch->blocks;
    scratch->blocks = block;
    return block->data;
}

void *scratch_message(Scratch *scratch, const ProtobufCMessageDescriptor *type) {
    void *message = scratch_allocate(scratch, 1, type->sizeof_message);

    protobuf_c_message_init(type, message);
    return message;
}

void scratch_clear(Scratch *scratch) {
    for (ScratchBlock *block; (block = scratch->blocks); free(block))
        scratch->blocks = block->next;
}
