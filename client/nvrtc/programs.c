/*
 * The entry point of the NVRTC cache, which gets every wrapped call from the preload library
 * (client/preload/nvrtc.c).
 *
 * Each program is a real one of NVRTC's, and a copy is kept of all that the caller put into it.
 * After a hit the getters are answered from the entry. For any call that the entry cannot answer,
 * NVRTC first compiles the program after all, and then answers.
 */
#include <pthread.h>

#include "base/clock.h"
#include "base/files.h"
#include "client/nvrtc/compile.h"
#include "client/nvrtc/lock.h"
#include "client/nvrtc/outputs.h"
#include "client/nvrtc/refusal.h"
#include "client/nvrtc/trace.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Program *programs;

void cache_lock(void) {
    pthread_mutex_lock(&mutex);
}

void cache_unlock(void) {
    pthread_mutex_unlock(&mutex);
}

__attribute__((constructor)) static void fork_handlers_install(void) {
    pthread_atfork(cache_lock, cache_unlock, cache_unlock);
}

static void log_print(void *user, oncecache_log_level level, const char *message) {
    (void)user, (void)level;
    fprintf(stderr, "oncecache: %s\n", message);
}

static oncecache_client *client;

static void client_make(void) {
    if (oncecache_client_new(&client) >= 0)
        oncecache_client_set_log(client, log_print, NULL);
    else
        log_print(NULL, ONCECACHE_LOG_WARNING, error_message());
}

static Program *program_find(const void *handle, bool unlink) {
    cache_lock();
    Program **link = &programs;
    while (*link && (*link)->handle != handle)
        link = &(*link)->next;
    Program *program = *link;
    if (program && unlink)
        *link = program->next;
    cache_unlock();
    return program;
}

static void program_free(Program *program) {
    if (!program)
        return;
    oncecache_entry_free(program->hit);
    arena_clear(&program->arena);
    free(program);
}

/* False if there is no text, or no memory for it. */
static bool text_keep(Program *program, const char *text, const char **copy) {
    size_t size = text ? strlen(text) + 1 : 0;
    char *memory = text ? arena_try_allocate(&program->arena, size) : NULL;

    *copy = memory ? memcpy(memory, text, size) : NULL;
    return memory != NULL;
}

static bool list_keep(Program *program, StrList *list, const char *text) {
    if (!text_keep(program, text, &text))
        return false;
    strlist_add(&program->arena, list, text);
    return true;
}

/* Takes the arguments of nvrtcCreateProgram(). A program that cannot be copied is not tracked. */
static void program_track(const Nvrtc *nvrtc, void *const arguments[6]) {
    const char *name = arguments[2], *const *texts = arguments[4], *const *names = arguments[5];
    int header_count = (int)(intptr_t)arguments[3];
    Program *program = calloc(1, sizeof *program);

    if (!program)
        return;
    *program =
        (Program){.nvrtc = nvrtc, .handle = *(void **)arguments[0], .is_named = name != NULL};
    bool whole = text_keep(program, arguments[1], &program->source) &&
                 text_keep(program, name ? name : "", &program->name);
    for (int i = 0; whole && i < header_count; i++)
        whole = names && texts && list_keep(program, &program->headers, names[i]) &&
                list_keep(program, &program->headers, texts[i]);
    if (!whole) {
        program_free(program);
        return;
    }
    cache_lock();
    program->next = programs;
    programs = program;
    cache_unlock();
}

static void pending_compile_run(Program *program, NvrtcFunction cause) {
    if (!program || !program->compile_pending)
        return;
    program->compile_pending = false;
    error_format(0, "a hit cannot answer %s", nvrtc_function_name(cause));
    refusal_count(client, REFUSED_GUARD_MISS, program->name);

    uint64_t began_ns = clock_ns(CLOCK_MONOTONIC);
    (void)program_compile_plainly(program);
    refusal_name(client, path_name(program->name), began_ns);
}

static Status compile_check(const Nvrtc *nvrtc, Program *program, void *const arguments[6]) {
    const char *const *options = arguments[2];
    int count = (int)(intptr_t)arguments[1];

    if (!program || *nvrtc->bypassed)
        return error_uncacheable(REFUSED_INTERPOSED, "some calls of NVRTC do not reach the cache");
    if (program->compile_asked)
        return error_uncacheable(REFUSED_COMPILED_AGAIN, "it has been compiled before");
    if (program->has_callback)
        return error_uncacheable(REFUSED_CALLBACK, "a callback may cancel the compile");
    bool valid = count == 0 || (count > 0 && options);
    for (int i = 0; valid && i < count; i++)
        valid = list_keep(program, &program->options, options[i]);
    return valid ? ONCECACHE_OK : error_uncacheable(REFUSED_UNKNOWN_OPTION, "an option is missing");
}

static int compile_call(const Nvrtc *nvrtc, Program *program, void *const arguments[6]) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, client_make);
    pending_compile_run(program, NVRTC_CompileProgram);
    Status status = compile_check(nvrtc, program, arguments);
    if (program) {
        program->compile_asked = true;
        program->hit_is_current = false;
    }

    const char *name = program ? path_name(program->name) : "a program";
    uint64_t began_ns = clock_ns(CLOCK_MONOTONIC);
    if (client && status < 0)
        refusal_count(client, refusal_take(), name);
    int result = client && status >= 0
                     ? program_compile(client, program)
                     : untraced_call(nvrtc->real[NVRTC_CompileProgram], arguments);
    refusal_name(client, name, began_ns);
    return result;
}

static int program_use(const Nvrtc *nvrtc, NvrtcFunction function, void *const arguments[6]) {
    Program *program = program_find(arguments[0], false);

    if (function == NVRTC_CompileProgram)
        return compile_call(nvrtc, program, arguments);
    if (program && program->hit_is_current && hit_answer(program, function, arguments))
        return NVRTC_SUCCESS;
    /* Without precompiled headers, this one answers the same before a compile as after it. */
    if (function != NVRTC_GetPCHCreateStatus)
        pending_compile_run(program, function);

    int result = nvrtc_entry_call(nvrtc->real[function], arguments);
    if (!program || result != NVRTC_SUCCESS)
        return result;
    program->has_callback |= function == NVRTC_SetFlowCallback;
    if (function == NVRTC_AddNameExpression &&
        !list_keep(program, &program->expressions, arguments[1]))
        program->compile_asked = true;
    return result;
}

__attribute__((visibility("default"))) NvrtcCacheEntry NVRTC_CACHE_ENTRY;

int NVRTC_CACHE_ENTRY(const Nvrtc *nvrtc, NvrtcFunction function, void *const arguments[6]) {
    void *const *handle = arguments[0];

    if (function != NVRTC_CreateProgram && function != NVRTC_DestroyProgram)
        return program_use(nvrtc, function, arguments);
    /* Before NVRTC frees the handle, which another thread may then be given. */
    if (function == NVRTC_DestroyProgram && handle)
        program_free(program_find(*handle, true));

    int result = nvrtc_entry_call(nvrtc->real[function], arguments);
    if (function == NVRTC_CreateProgram && handle && result == NVRTC_SUCCESS) {
        program_free(program_find(*handle, true));
        program_track(nvrtc, arguments);
    }
    return result;
}
