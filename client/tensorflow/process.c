#include "client/tensorflow/process.h"

#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/macros.h"

#define BECAUSE "TensorFlow compiles without the cache: "

static const struct {
    const char *reason, *advice;
} refusals[] = {
    [REFUSAL_OTHER_PLATFORM] = {"tensorflow.other_platform"},
    [REFUSAL_OTHER_CALLER] = {"tensorflow.other_caller"},
    [REFUSAL_OWN_CACHE] = {"tensorflow.own_cache",
                           BECAUSE "TF_XLA_FLAGS has --tf_xla_persistent_cache_directory"},
    [REFUSAL_RANDOM_STATE] = {"tensorflow.random_state"},
    [REFUSAL_COMMUNICATION] = {"tensorflow.communication"},
    [REFUSAL_CUSTOM_CALL] = {"tensorflow.custom_call"},
    [REFUSAL_DEBUG_FLAG] = {"tensorflow.debug_flag",
                            BECAUSE "XLA_FLAGS has --xla_fuel or --xla_hlo_profile"},
    [REFUSAL_FLAG_INPUT] = {"tensorflow.flag_input",
                            BECAUSE "a flag or a variable names a file for the compiler to read"},
    [REFUSAL_CUDA_TOOLS] = {"tensorflow.cuda_tools",
                            BECAUSE "ptxas, nvlink or libdevice is missing, is a script, or has "
                                    "changed while this process ran"},
    [REFUSAL_UNMOVABLE_DUMPS] = {"tensorflow.unmovable_dumps",
                                 BECAUSE "XLA_FLAGS asks for snapshots, or for dumps that do not "
                                         "go to a local folder"},
    [REFUSAL_CANNOT_SERIALIZE] = {"tensorflow.cannot_serialize"},
    [REFUSAL_NO_KEY] = {"tensorflow.no_key"},
};

Process process;

void refusal_count(Refusal refusal) {
    if (process.observer)
        process.observer(refusals[refusal].reason);
    oncecache_count_uncached(process.client, refusals[refusal].reason);
}

void refusal_name(Refusal refusal, const char *program, uint64_t compile_ns) {
    static atomic_bool advised[COUNT_OF(refusals)];
    const char *advice = refusals[refusal].advice;
    bool logged = oncecache_note_uncached(process.client, program, refusals[refusal].reason, advice,
                                          compile_ns) == ONCECACHE_OK;

    if (advice && !atomic_exchange(&advised[refusal], true) && oncecache_is_first_in_job(advice) &&
        !logged)
        message_print(NULL, ONCECACHE_LOG_WARNING, advice);
}

void message_print(void *user, oncecache_log_level level, const char *message) {
    (void)user, (void)level;
    dprintf(STDERR_FILENO, "oncecache: %s\n", message);
}
