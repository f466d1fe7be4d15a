/* The state of one nvrtcProgram, and of one call that compiles it. */
#pragma once

#include "client/cc/util/strlist.h"
#include "client/nvrtc/library.h"
#include "client/nvrtc/options.h"

typedef struct Program {
    struct Program *next;
    const Nvrtc *nvrtc;
    void *handle;

    Arena arena;
    const char *source;
    const char *name; /* "" if it has none */
    bool is_named;
    StrList headers;     /* the name and the text of each */
    StrList expressions; /* whose lowered names are wanted */
    StrList options;
    bool has_callback;

    bool compile_asked;
    /* It stays until the program is destroyed, as lowered names point into it. */
    oncecache_entry *hit;
    Bytes log;            /* the hit's */
    StrList lowered;      /* the hit's, one for each expression */
    bool hit_is_current;  /* false once the caller has compiled the program again */
    bool compile_pending; /* NVRTC itself has not compiled what the hit stands for */
} Program;

typedef struct Compile {
    Arena *arena;
    oncecache_client *client;
    Program *program;
    const Library *library;
    Options options;
    const char *folder;           /* the working folder */
    const char *logical_folder;   /* $PWD, if that names the working folder */
    const char *temporary_folder; /* of the program's name, if it is left out of the key; or NULL */
} Compile;

#define AS_ARGUMENT(number) elf_pointer((uintptr_t)(number))

/* Calls NVRTC's own function on the program. */
static inline int program_call(const Program *program, NvrtcFunction function, const void *second,
                               const void *third) {
    return nvrtc_entry_call(program->nvrtc->real[function],
                            (void *[6]){program->handle, (void *)second, (void *)third});
}
