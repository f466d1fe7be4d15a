/*
 * oncecache exec: makes any command that writes one file compile once.
 *
 * On a hit, it writes the file and does not run the command. With a lease, it runs the command, and
 * publishes the file only if the command succeeded, wrote the file, and is known to be the only one
 * that wrote it (output_lock.h). Otherwise the lease fails, and the waiters run the command
 * themselves. If the command is killed, this process dies by the same signal, and the next waiter
 * gets the lease.
 *
 * Under `run --verify`, a hit runs the command too, but only if the user has said that its output
 * is always the same. Otherwise a difference would prove nothing.
 */
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/switches.h"
#include "client/cli/exec/output_lock.h"
#include "client/common/autostart.h"
#include "client/common/child.h"
#include "client/common/command.h"
#include "client/common/output.h"
#include "client/lib/lease.h"

enum {
    KEY,
    OUTPUT,
    NAME,
    SOLE_WRITER,
    DETERMINISTIC
};

/* Longer than a tick of the clock that stamps files. */
#define STAMP_TICK_MS 20

/* How the output was before the command ran. */
typedef struct Before {
    bool existed;
    struct stat file;
} Before;

static Before output_observe(const char *path) {
    Before before;

    before.existed = stat(path, &before.file) == 0;
    /* A write within the same tick as the last one would leave no trace. */
    if (before.existed &&
        timespec_ns(before.file.st_mtim) / NS_PER_MS + STAMP_TICK_MS > calendar_ms())
        poll(NULL, 0, STAMP_TICK_MS);
    return before;
}

static bool output_was_written(const char *path, const Before *before) {
    struct stat after;

    if (stat(path, &after) < 0 || !S_ISREG(after.st_mode))
        return false;
    return !before->existed || after.st_ino != before->file.st_ino ||
           after.st_size != before->file.st_size ||
           timespec_ns(after.st_mtim) != timespec_ns(before->file.st_mtim);
}

/* Reads the output into a new draft. Fails unless it is known to be our command's. */
static Status output_collect(const Invocation *invocation, OutputLock *output_lock,
                             oncecache_draft **draft) {
    TRY(oncecache_draft_new(draft));
    TRY(oncecache_draft_add_file(*draft, ONCECACHE_EXECUTABLE, output_lock->output));
    return output_lock_check(output_lock, option_value(invocation, SOLE_WRITER) != NULL);
}

static void output_publish(const Invocation *invocation, oncecache_lease *lease,
                           OutputLock *output_lock) {
    AUTO(oncecache_draft_free) oncecache_draft *draft = NULL;
    uint64_t compile_ns = stopwatch_read(lease->watch).wall_ns;

    bool ours = output_collect(invocation, output_lock, &draft) >= 0;
    output_lock_release(output_lock);
    if (!ours) {
        say("not publishing: %s", error_message());
        oncecache_lease_fail(lease, error_message());
        return;
    }
    oncecache_draft_set_compile_ns(draft, compile_ns);
    (void)oncecache_lease_publish(lease, draft); /* it logs its own errors */
}

typedef struct Outcome {
    int wait_status;
    bool stopped; /* a command that was told to stop may exit with 0 and leave half a file */
    bool wrote;   /* it succeeded, and wrote the output */
} Outcome;

static Status command_observe(char **command, const char *output, Outcome *outcome) {
    ChildExit ending;

    /* The command may use the cache too, and must not wait for the lease that we hold. */
    TRY(variable_set("ONCECACHE_WAIT", "0"));
    Before before = output_observe(output);
    TRY(child_run(command, &ending));
    *outcome = (Outcome){
        .wait_status = ending.wait_status,
        .stopped = WIFSIGNALED(ending.wait_status) || ending.interrupted,
        .wrote =
            ending.wait_status == 0 && !ending.interrupted && output_was_written(output, &before),
    };
    return ONCECACHE_OK;
}

/* `lease` is NULL if there is no daemon, or the output could not be written from a hit. */
static int command_run(const Invocation *invocation, oncecache_lease *lease,
                       OutputLock *output_lock) {
    const char *output = output_lock->output;
    char **command = invocation->operands;
    char message[REMARK_MAX];
    Outcome outcome;

    TRY(command_observe(command, output, &outcome));
    if (lease && outcome.wrote) {
        output_publish(invocation, lease, output_lock);
        return EXIT_DONE;
    }
    if (!outcome.stopped)
        output_lock_release(output_lock);
    /* If the command was killed, we die here holding the lease, so the next waiter gets it. */
    int exit_status = child_exit_like(outcome.wait_status);
    if (!lease || outcome.stopped)
        return exit_status;
    if (exit_status == 0) {
        snprintf(message, sizeof message, "%s did not write %s", command[0], output);
        say("not publishing: %s", message);
    } else {
        snprintf(message, sizeof message, "%s exited with status %d", command[0], exit_status);
    }
    oncecache_lease_fail(lease, message);
    return exit_status;
}

static bool hit_should_verify(const Invocation *invocation, const oncecache_key *key) {
    if (!oncecache_should_verify(invocation->client, key))
        return false;
    if (option_value(invocation, DETERMINISTIC))
        return true;
    (void)oncecache_count_unverified(invocation->client, "exec.not_deterministic");
    return false;
}

static void hit_compare(oncecache_client *client, const oncecache_key *key,
                        const oncecache_entry *hit, const void *fresh, size_t fresh_size) {
    size_t size;
    const void *cached = oncecache_entry_part(hit, ONCECACHE_EXECUTABLE, &size);

    (void)oncecache_compare(client, key, oncecache_entry_id(hit), cached, size, fresh, fresh_size);
}

static int command_verify(const Invocation *invocation, const oncecache_key *key,
                          const oncecache_entry *hit, OutputLock *output_lock) {
    static const char failure[] = "The command failed.\n";
    AUTO(oncecache_draft_free) oncecache_draft *draft = NULL;
    AUTO(oncecache_entry_free) oncecache_entry *fresh = NULL;
    Outcome outcome;
    size_t size;

    TRY(command_observe(invocation->operands, output_lock->output, &outcome));
    if (outcome.stopped)
        return child_exit_like(outcome.wait_status);
    bool ours = outcome.wrote && output_collect(invocation, output_lock, &draft) >= 0 &&
                draft_to_entry(draft, &fresh) >= 0;
    output_lock_release(output_lock);

    const void *output = oncecache_entry_part(fresh, ONCECACHE_EXECUTABLE, &size);
    if (ours)
        hit_compare(invocation->client, key, hit, output, size);
    else if (outcome.wait_status != 0)
        hit_compare(invocation->client, key, hit, failure, strlen(failure));
    else
        (void)oncecache_count_unverified(invocation->client, "exec.output_unknown");
    return child_exit_like(outcome.wait_status);
}

static int exec(Invocation *invocation) {
    AUTO(oncecache_key_free) oncecache_key *key = NULL;
    AUTO(oncecache_entry_free) oncecache_entry *entry = NULL;
    AUTO(oncecache_lease_free) oncecache_lease *lease = NULL;
    const char *output = option_value(invocation, OUTPUT), *name = option_value(invocation, NAME);

    if (strcmp(output, "-") == 0)
        return error_set(ONCECACHE_E_INVALID,
                         "--output must name the file that the command writes");
    TRY(oncecache_key_from_hex(name ? name : name_from_path(output), option_value(invocation, KEY),
                               &key));
    if (cache_is_disabled()) {
        ChildExit ending;
        TRY(child_run(invocation->operands, &ending));
        return child_exit_like(ending.wait_status);
    }
    daemon_restart_if_idle(invocation->client);
    TRY(oncecache_fetch(invocation->client, key, ONCECACHE_WAIT_DEFAULT, &entry, &lease));
    if (oncecache_lease_cache_unavailable(lease))
        oncecache_lease_free(take(lease));
    bool verifies = entry && hit_should_verify(invocation, key);
    AUTO(output_lock_close) OutputLock output_lock;
    output_lock_acquire(&output_lock, output, lease || verifies);
    if (verifies)
        return command_verify(invocation, key, entry, &output_lock);
    if (entry) {
        if (output_write_part(output, entry, ONCECACHE_EXECUTABLE) >= 0)
            return EXIT_DONE;
        /* The command may still succeed: for example, it may make the output's folder first. */
        say("cannot use the cached file, so running the command: %s", error_message());
    }
    return command_run(invocation, lease, &output_lock);
}

const Command exec_command = {
    .name = "exec",
    .operands = "-- COMMAND...",
    .operand_count = OPERANDS_ARE_COMMAND,
    .summary = "Get a file from the cache, or run the command that makes it",
    .details = "If several processes ask for KEY at once, one runs COMMAND and the others wait.\n"
               "FILE is stored only if COMMAND succeeds and writes it. Without a daemon,\n"
               "COMMAND simply runs.",
    .example = "oncecache exec --key \"$key\" --output k.cubin -- nvcc -cubin -o k.cubin k.cu",
    .options =
        {
            [KEY] = {"key", 'k', OPTION_REQUIRED, "KEY", "64 hex digits, as from `oncecache key`"},
            [OUTPUT] = {"output", 'o', OPTION_REQUIRED, "FILE", "the file that COMMAND writes"},
            [NAME] = {"name", 0, OPTION_VALUE, "TEXT", "the entry's name in `oncecache ls`"},
            [SOLE_WRITER] = {"sole-writer", 0, OPTION_FLAG, NULL,
                             "promise that only COMMAND writes FILE"},
            [DETERMINISTIC] = {"deterministic", 0, OPTION_FLAG, NULL,
                               "promise a reproducible FILE, for `run --verify`"},
        },
    .run = exec,
};
