/* What a compile gives: read from NVRTC, stored as the parts of an entry, and served from a hit. */
#pragma once

#include "client/nvrtc/program.h"

/* In the order of NVRTC_FUNCTIONS, and then the lowered names. */
typedef enum Output {
    OUTPUT_CUBIN,
    OUTPUT_LTOIR,
    OUTPUT_OPTIXIR,
    OUTPUT_PTX,
    OUTPUT_LOG,
    OUTPUT_TILEIR,
    OUTPUT_NAMES,
    OUTPUT_COUNT,
} Output;

/* An output that NVRTC did not give has NULL as its data. */
typedef struct Outputs {
    Bytes items[OUTPUT_COUNT];
} Outputs;

Status outputs_read(Arena *arena, const Program *program, Outputs *outputs);

/* Fails if the code contains the temporary folder's name. */
Status outputs_check(const Compile *compile, const Outputs *outputs);

Status outputs_store(const Compile *compile, const Outputs *outputs, oncecache_draft *draft);

/* The log names this compile's temporary folder. False if the entry does not fit the program. */
bool outputs_load(const Compile *compile, const oncecache_entry *entry, Outputs *outputs);

/* Answers a getter from the program's hit. False if only NVRTC can. */
bool hit_answer(const Program *program, NvrtcFunction function, void *const arguments[6]);

/* If so, gives both versions of one output that differs: the PTX if it does, as that is text. */
bool outputs_differ(const Outputs *cached, const Outputs *fresh, Bytes *before, Bytes *after);
