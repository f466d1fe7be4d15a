/* What all compiles of a process share: the client, the adapter's facts, and the refusals. */
#pragma once

#include <oncecache/oncecache.h>
#include <regex.h>

/* Why a compile bypasses the cache. docs/tensorflow.md describes each. */
typedef enum Refusal {
    CACHEABLE,
    REFUSAL_OTHER_PLATFORM,
    REFUSAL_OTHER_CALLER,
    REFUSAL_OWN_CACHE,
    REFUSAL_RANDOM_STATE,
    REFUSAL_COMMUNICATION,
    REFUSAL_CUSTOM_CALL,
    REFUSAL_DEBUG_FLAG,
    REFUSAL_FLAG_INPUT,
    REFUSAL_CUDA_TOOLS,
    REFUSAL_UNMOVABLE_DUMPS,
    REFUSAL_CANNOT_SERIALIZE,
    REFUSAL_NO_KEY,
} Refusal;

/* Returns from the calling function if `step` refuses. */
#define TRY_CACHEABLE(step)                                                                        \
    do {                                                                                           \
        Refusal refused = (step);                                                                  \
        if (refused != CACHEABLE)                                                                  \
            return refused;                                                                        \
    } while (0)

/* For `oncecache doctor`. Gets "" before a fetch, or the reason before a refusal is counted. */
typedef void Observer(const char *reason);

/* Set before the first compile, and never freed, as TensorFlow's threads may outlive main(). */
typedef struct Process {
    oncecache_client *client;
    char *compiler, *processor, *processor_description;
    /* The path of the NVRTC that cuDNN would load, or "". */
    char *nvrtc;
    /* Which variables are in the key, and what they were when TensorFlow was imported. */
    regex_t variables, variables_left_out;
    char *variables_at_import;
    Observer *observer;
} Process;

extern Process process;

/* Counts the compile, and prints any advice the first time. */
void refusal_count(Refusal refusal);
/* Once the compile has ended: names the program, and prints the advice the first time. */
void refusal_name(Refusal refusal, const char *program, uint64_t compile_ns);

/* An oncecache_log_fn. */
void message_print(void *user, oncecache_log_level level, const char *message);
