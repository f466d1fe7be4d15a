#include "client/nvrtc/outputs.h"

#include "base/files.h"
#include "client/cc/util/aux_entries.h"
#include "client/nvrtc/refusal.h"

/* The executable is the first output that is not empty, and this part has that output's name. */
#define PART_KIND "kind"
/* The publisher's temporary folder, as it appears in the log. */
#define PART_FOLDER "folder"

static const char *const part_names[OUTPUT_COUNT] = {"cubin", "ltoir",  "optixir",      "ptx",
                                                     "log",   "tileir", "lowered_names"};

static NvrtcFunction size_function(Output output) {
    return NVRTC_GetCUBINSize + 2 * output;
}

/* Text is kept without its NUL, so that `explain` can show how it differs. */
static size_t terminator_size(Output output) {
    return output == OUTPUT_PTX || output == OUTPUT_LOG;
}

Status outputs_read(Arena *arena, const Program *program, Outputs *outputs) {
    StrList names = {0};

    *outputs = (Outputs){0};
    for (Output output = 0; output < OUTPUT_NAMES; output++) {
        size_t size = 0;
        if (program_call(program, size_function(output), &size, NULL) != NVRTC_SUCCESS)
            continue;
        char *data = arena_try_allocate(arena, size + 1);
        if (!data)
            return error_no_memory();
        if (program_call(program, size_function(output) + 1, data, NULL) != NVRTC_SUCCESS)
            continue;
        if (terminator_size(output) > 0 && (size == 0 || data[size - 1]))
            return error_set(ONCECACHE_E_INVALID, "the %s is not a string", part_names[output]);
        outputs->items[output] = (Bytes){data, size - terminator_size(output)};
    }
    /* An empty name stands for one that NVRTC would not give. */
    for (size_t i = 0; i < program->expressions.count; i++) {
        const char *name = NULL;
        int result =
            program_call(program, NVRTC_GetLoweredName, program->expressions.items[i], &name);
        strlist_add(arena, &names, result == NVRTC_SUCCESS && name ? name : "");
    }
    outputs->items[OUTPUT_NAMES] = strlist_pack(arena, names);
    return ONCECACHE_OK;
}

/* PTX writes a string as a list of numbers. */
static const char *text_as_numbers(Arena *arena, const char *text) {
    StrList numbers = {0};

    for (; *text; text++)
        strlist_add(arena, &numbers, arena_format(arena, "%d", *text));
    return strlist_join(arena, numbers, ", ");
}

Status outputs_check(const Compile *compile, const Outputs *outputs) {
    if (!compile->temporary_folder)
        return ONCECACHE_OK;

    const char *name = path_name(compile->temporary_folder);
    const char *numbers = text_as_numbers(compile->arena, name);
    for (Output output = 0; output < OUTPUT_COUNT; output++) {
        Bytes bytes = outputs->items[output];
        if (output != OUTPUT_LOG && bytes.data &&
            (bytes_contain(bytes, name) || bytes_contain(bytes, numbers)))
            return error_uncacheable(REFUSED_TEMPORARY_PATH, "the %s names %s", part_names[output],
                                     compile->temporary_folder);
    }
    return ONCECACHE_OK;
}

Status outputs_store(const Compile *compile, const Outputs *outputs, oncecache_draft *draft) {
    const char *folder = compile->temporary_folder;
    Output kind = 0;

    while (kind < OUTPUT_PTX && outputs->items[kind].size == 0)
        kind++;
    TRY(oncecache_draft_add(draft, PART_KIND, part_names[kind], strlen(part_names[kind])));
    for (Output output = 0; output < OUTPUT_COUNT; output++)
        if (outputs->items[output].data)
            TRY(oncecache_draft_add(draft,
                                    output == kind ? ONCECACHE_EXECUTABLE : part_names[output],
                                    outputs->items[output].data, outputs->items[output].size));
    return folder ? oncecache_draft_add(draft, PART_FOLDER, folder, strlen(folder)) : ONCECACHE_OK;
}

static Bytes part_get(const oncecache_entry *entry, Output output) {
    Bytes kind = entry_bytes(entry, PART_KIND), part = {0};
    const char *name = part_names[output];

    if (kind.size == strlen(name) && bytes_start_with(kind, name))
        name = ONCECACHE_EXECUTABLE;
    part.data = oncecache_entry_part(entry, name, &part.size);
    return part;
}

bool outputs_load(const Compile *compile, const oncecache_entry *entry, Outputs *outputs) {
    Program *program = compile->program;
    const char *ours = compile->temporary_folder ? compile->temporary_folder : "";
    Bytes theirs = entry_bytes(entry, PART_FOLDER), *log = &outputs->items[OUTPUT_LOG];

    for (Output output = 0; output < OUTPUT_COUNT; output++)
        outputs->items[output] = part_get(entry, output);
    if (!log->data || !outputs->items[OUTPUT_NAMES].data || theirs.size != strlen(ours) ||
        strlist_unpack(compile->arena, outputs->items[OUTPUT_NAMES]).count !=
            program->expressions.count)
        return false;

    char *copy = arena_copy(&program->arena, log->data, log->size), *end = copy + log->size;
    for (char *at = copy; *ours && (at = memmem(at, (size_t)(end - at), theirs.data, theirs.size));)
        at = mempcpy(at, ours, theirs.size);
    log->data = copy;
    return true;
}

static bool lowered_name_answer(const Program *program, const char *expression, const char **name) {
    for (size_t i = 0; name && i < program->lowered.count; i++)
        if (str_equal(expression, program->expressions.items[i]) && *program->lowered.items[i]) {
            *name = program->lowered.items[i];
            return true;
        }
    return false;
}

bool hit_answer(const Program *program, NvrtcFunction function, void *const arguments[6]) {
    if (function == NVRTC_GetLoweredName)
        return arguments[1] && lowered_name_answer(program, arguments[1], arguments[2]);
    if (function < NVRTC_GetCUBINSize || !arguments[1])
        return false;

    /* NVVM is the older name of LTO-IR. */
    unsigned index = function - NVRTC_GetCUBINSize;
    Output output = function >= NVRTC_GetNVVMSize ? OUTPUT_LTOIR : index / 2;
    Bytes bytes = output == OUTPUT_LOG ? program->log : part_get(program->hit, output);
    if (!bytes.data)
        return false;
    if (index % 2 == 0)
        *(size_t *)arguments[1] = bytes.size + terminator_size(output);
    else
        memset(mempcpy(arguments[1], bytes.data, bytes.size), 0, terminator_size(output));
    return true;
}

bool outputs_differ(const Outputs *cached, const Outputs *fresh, Bytes *before, Bytes *after) {
    for (size_t i = 0; i < OUTPUT_COUNT; i++) {
        Output output = (OUTPUT_PTX + i) % OUTPUT_COUNT;
        Bytes left = cached->items[output], right = fresh->items[output];
        /* The log may have timings, as ptxas's -v prints them. */
        if (output == OUTPUT_LOG || (left.size == right.size &&
                                     (left.size == 0 || !memcmp(left.data, right.data, left.size))))
            continue;
        *before = left;
        *after = right;
        return true;
    }
    return false;
}
