/*
 * oncecache cc: stands in front of nvcc, gcc or clang. It reads the command line (call.c), finds
 * what the compile depends on (recall.c, survey.c), and gets the result (deliver.c). Whatever fails
 * on the way, the compiler runs as it was called.
 */
#include "client/common/command.h"

#include "base/text.h"
#include "client/cc/args/environment.h"
#include "client/cc/job.h"
#include "client/cc/uncacheable.h"
#include "client/common/autostart.h"
#include "client/common/child.h"

/* Set for the compiler, whose host compiler may be this wrapper again. */
#define INSIDE_VARIABLE "ONCECACHE_CC_INSIDE"

void job_count_uncached(const Job *job) {
    const char *reason = refusal_take(), *verbose = getenv("ONCECACHE_CC_VERBOSE");

    if (text_is_set(verbose) && !word_is(verbose, "0"))
        say("not cached (%s): %s", reason, error_message());
    (void)oncecache_count_uncached(job->client, reason);
}

/* What we read from a pipe, the compiler would miss. */
static Status input_require_regular(Job *job, const char *path) {
    if (!inputs_find_file(&job->named, path, false) || path_is_stream(path) ||
        word_starts_with(path, "/proc/"))
        return refuse(REFUSAL_HIDDEN_INPUT, "%s is not a regular file", path);
    return inputs_look(&job->named, LOOK_AT_CONTENTS, path, NULL);
}

/* As in -include <(...). The watch would stop a probe too, but there is not always one. */
static Status streams_rule_out(const Call *call) {
    for (size_t i = 0; i < call->count; i++) {
        const Argument *argument = &call->arguments[i];
        if ((argument->role & (ROLE_SEARCH | ROLE_LINKED)) && path_is_stream(argument->value))
            return refuse(REFUSAL_HIDDEN_INPUT, "%s is not a regular file", argument->value);
    }
    return ONCECACHE_OK;
}

static Status response_file_read(void *context, const char *path, Bytes *text) {
    Job *job = context;

    TRY(input_require_regular(job, path));
    return arena_read_path(job->arena, path, text);
}

/* A hit replaces the file, which for a device or a link is not what the compiler would do. */
static Status output_check(const Job *job, const char *path) {
    struct stat file, source;

    if (word_is(path, "-") || strlen(path) >= PATH_MAX)
        return refuse(REFUSAL_OUTPUT, "the output is not a file");
    if (lstat(path, &file) < 0)
        return ONCECACHE_OK;
    if (!S_ISREG(file.st_mode))
        return refuse(REFUSAL_OUTPUT, "%s is not a regular file", path);
    if (stat(job->call.source, &source) == 0 && stamp_equals(stamp_of(&file), stamp_of(&source)))
        return refuse(REFUSAL_OUTPUT, "%s is the source", path);
    return ONCECACHE_OK;
}

static Status job_read(Job *job) {
    char folder[PATH_MAX];
    Words command = {0};
    Family family;

    for (char **word = job->command; *word; word++)
        words_add(job->arena, &command, *word);
    TRY(family_of(job->command[0], &family));
    TRY(command_expand(job->arena, family, &command, response_file_read, job));
    TRY(call_parse(job->arena, family, command, &job->call));
    TRY(call_complete(job->arena, &job->call));
    TRY(environment_check(job->arena, &job->call));
    TRY(input_require_regular(job, job->call.source));
    TRY(streams_rule_out(&job->call));
    TRY(output_check(job, job->call.output));
    if (job->call.rule_file)
        TRY(output_check(job, job->call.rule_file));
    if (!getcwd(folder, sizeof folder))
        return error_from_errno("cannot find the working folder");
    job->folder = arena_format(job->arena, "%s", folder);
    return ONCECACHE_OK;
}

static int compiler_run_plainly(char **command) {
    Ending ending;

    TRY(child_run(command, &ending));
    return child_end_alike(ending.wait_status);
}

static int cc(Invocation *invocation) {
    AUTO(arena_clear) Arena arena = {0};
    oncecache_client *client = invocation->client;
    Job job = {&arena, client, invocation->operands, .named = {&arena, client},
               .surveyed = {&arena, client}};

    if (getenv(INSIDE_VARIABLE))
        return compiler_run_plainly(job.command);
    daemon_wake(client);
    /* If a child used the cache and waited, it could be waiting for us. */
    TRY(variable_set("ONCECACHE_WAIT", "0"));
    TRY(variable_set(INSIDE_VARIABLE, "1"));

    Status status = job_read(&job);
    if (status >= 0)
        status = job_survey(&job);
    if (status == STATUS_NO_DAEMON)
        return compiler_run_plainly(job.command);
    int result = status < 0 ? status : job_deliver(&job);
    if (result >= 0)
        return result;
    job_count_uncached(&job);
    return compiler_run_plainly(job.command);
}

const Command cc_command = {
    .name = "cc",
    .operands = "COMPILER ARGUMENT...",
    .operand_count = OPERANDS_ARE_COMMAND,
    .summary = "Run nvcc, gcc or clang through the cache",
    .details = "Caches the compile of one source into an object, PTX, a cubin, a fat binary or a\n"
               "shared library. What it does not fully understand runs uncached, and is counted;\n"
               "ONCECACHE_CC_VERBOSE=1 prints why.",
    .example = "oncecache cc nvcc -cubin -arch=sm_90 -o k.cubin k.cu",
    .run = cc,
};
