/*
 * oncecache run: runs a job with the cache turned on, and then reports on it.
 *
 * It checks its options, sets the job's environment, and connects to a daemon, starting the user's
 * own if need be. Then it runs the command, prints the job's counters, and writes any trace or
 * archive. Last, it waits until the job's entries are in the fleet and on the disk. Meanwhile it
 * watches for workers that have lost their adapter. Without a daemon the job still runs. The exit
 * status is the command's, unless that succeeded and
 * --require-hits, --verify, --trace or --export failed.
 */
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/default_paths.h"
#include "base/quantity.h"
#include "base/text.h"
#include "client/cli/format/format.h"
#include "client/cli/query.h"
#include "client/cli/run/cores.h"
#include "client/cli/run/job_environment.h"
#include "client/cli/run/lost_workers.h"
#include "client/cli/run/summary.h"
#include "client/cli/run/timeline.h"
#include "client/cli/run/uploads.h"
#include "client/common/autostart.h"
#include "client/common/child.h"
#include "client/common/command.h"
#include "client/common/preload_variable.h"
#include "client/common/stop_signals.h"
#include "client/lib/lease.h"
#include "client/lib/verify.h"
#include "client/preload/preload.h"

enum {
    QUIET,
    KEEP_IR,
    RECOMPILE,
    SHARE_ACROSS_RANKS,
    PJRT_PLUGINS,
    NO_INTERCEPT,
    REQUIRE_HITS,
    VERIFY,
    TRACE,
    EXPORT,
    UPLOAD_WAIT
};

#define WRITES_TIMEOUT_MS 5000
#define WRITES_POLL_MS 10
#define UPLOAD_WAIT_DEFAULT "60s"

/* Checked before the job starts, so that a mistyped path is not found hours later. */
static Status destination_check(const Invocation *invocation, size_t option) {
    const char *path = option_value(invocation, option),
               *name = invocation->command->options[option].name;
    char folder[PATH_MAX];
    struct stat file;

    if (!path)
        return ONCECACHE_OK;
    if (!*path || path[0] == '-')
        return error_set(ONCECACHE_E_INVALID, "--%s needs the name of a file", name);
    path_parent(folder, path);
    bool exists = stat(path, &file) == 0;
    if (exists && S_ISDIR(file.st_mode))
        return error_set(ONCECACHE_E_INVALID, "--%s: %s is a folder", name, path);
    if (access(exists ? path : folder, W_OK) < 0)
        return error_from_errno("--%s: cannot write %s", name, path);
    return ONCECACHE_OK;
}

static Status verify_check(const Invocation *invocation) {
    const char *share = option_value(invocation, VERIFY), *program = invocation->operands[0];

    if (text_is_set(share) && fraction_parse(share, &(uint64_t){0}) < 0)
        return error_set(ONCECACHE_E_INVALID, "--verify: %s", error_message());
    if (share && !*share && fraction_parse(program, &(uint64_t){0}) >= 0)
        return error_set(ONCECACHE_E_INVALID, "write --verify=%s, with the equals sign", program);
    return ONCECACHE_OK;
}

static Status upload_wait_parse(const Invocation *invocation, uint64_t *wait_ms) {
    const char *text = option_value(invocation, UPLOAD_WAIT);

    if (duration_parse(text ? text : UPLOAD_WAIT_DEFAULT, wait_ms) < 0)
        return error_set(ONCECACHE_E_INVALID, "--upload-wait: %s", error_message());
    return ONCECACHE_OK;
}

static Status options_check(const Invocation *invocation) {
    const char *token = option_value(invocation, RECOMPILE);

    if (token && (strlen(token) > WORD_MAX || !text_is_clean(token)))
        return error_set(ONCECACHE_E_INVALID, "--recompile takes a text of up to %d bytes",
                         WORD_MAX);
    if (text_is_set(option_value(invocation, REQUIRE_HITS)))
        TRY(option_choice(invocation, REQUIRE_HITS, &(size_t){0}));
    TRY(verify_check(invocation));
    TRY(destination_check(invocation, TRACE));
    return destination_check(invocation, EXPORT);
}

static Status token_export(const char *token) {
    char word[sizeof "token-" + WORD_MAX];

    /* In the variable, "0" and the like would mean off. */
    snprintf(word, sizeof word, "token-%s", token);
    return variable_set("ONCECACHE_RECOMPILE", switch_is_on(token) ? token : word);
}

static Status environment_prepare(const Invocation *invocation) {
    const char *token = option_value(invocation, RECOMPILE),
               *share = option_value(invocation, VERIFY);

    TRY(job_begin(invocation->client));
    if (option_value(invocation, NO_INTERCEPT))
        TRY(variable_set(INTERCEPT_VARIABLE, "0"));
    if ((preload_is_wanted() ? preload_add() : preload_remove()) < 0)
        say("nvcc and NVRTC run without the cache: %s", error_message());
    if (share)
        TRY(variable_set(VERIFY_VARIABLE, *share ? share : "1"));
    if (token)
        TRY(token_export(*token ? token : invocation->client->endpoint.job));
    if (option_value(invocation, KEEP_IR))
        TRY(variable_set("ONCECACHE_KEEP_IR", "1"));
    if (option_value(invocation, SHARE_ACROSS_RANKS))
        TRY(variable_set("ONCECACHE_SHARE_ACROSS_RANKS", "1"));
    if (option_value(invocation, PJRT_PLUGINS))
        TRY(variable_set("ONCECACHE_PJRT_PLUGINS", "1"));
    if (option_value(invocation, TRACE))
        TRY(variable_set("ONCECACHE_TRACE", "1"));
    return ONCECACHE_OK;
}

/* False if the job does not meet --require-hits or --verify. */
static bool job_report(const Invocation *invocation, Workers *workers, const Marker *misses,
                       const Marker *differences, TimeUsed used, bool had_daemon,
                       bool same_daemon) {
    AUTO(frame_clear) Frame reply = {0};
    const char *required = option_value(invocation, REQUIRE_HITS);
    bool quiet = option_value(invocation, QUIET), met = true;
    bool counted = query_counters(invocation->client, true, &reply) >= 0;

    Fallbacks fallbacks = summary_fallbacks(invocation->client->endpoint.job_state,
                                            counted ? frame_reply(&reply)->counters : NULL);
    bool any_lost = lost_workers_print(workers);
    TimeSaved saved = {0};
    if (counted)
        time_saved_add(&saved, frame_reply(&reply)->counters);
    if (counted && same_daemon)
        cores_correct(invocation->client, used, &saved);
    if (counted)
        summary_point_to_dumps(frame_reply(&reply)->counters);
    if (counted && !quiet)
        summary_print(frame_reply(&reply)->counters, fallbacks, saved, !same_daemon, any_lost);
    else if (!quiet)
        summary_print_uncounted(fallbacks, had_daemon, error_message());

    const Pb__Counters *whole = counted && same_daemon ? frame_reply(&reply)->counters : NULL;
    if (required)
        met &= lost_workers_are_none(workers) &&
               summary_has_only_hits(whole, fallbacks, marker_is_set(misses), *required);
    if (option_value(invocation, VERIFY))
        met &= summary_is_verified(whole, marker_is_set(differences));
    return met;
}

/* `conn` is the connection that asked for the timeline, or NULL. */
static Status files_write(const Invocation *invocation, DaemonConn *conn, bool succeeded) {
    AUTO(timeline_clear) Timeline timeline = {0};
    const char *trace = option_value(invocation, TRACE),
               *archive = option_value(invocation, EXPORT);
    uint64_t entries;

    if (!trace && !archive)
        return ONCECACHE_OK;
    if (!conn)
        return error_set(ONCECACHE_E_SYSTEM, "cannot write %s: the daemon was not there throughout",
                         trace ? trace : archive);
    TRY(timeline_read(conn, &timeline));
    if (trace)
        TRY(timeline_write_trace(&timeline, trace));
    if (!archive)
        return ONCECACHE_OK;
    if (!succeeded)
        return error_set(ONCECACHE_E_SYSTEM, "not writing %s, as the job did not get to its end",
                         archive);
    TRY(timeline_write_archive(&timeline, invocation->client, archive, &entries));
    if (!option_value(invocation, QUIET))
        say("exported %s to %s", entries_readable(entries).text, archive);
    return ONCECACHE_OK;
}

/* Waits until entries are on disk, as the end of a container or batch step kills the daemon. */
static void writes_await(oncecache_client *client) {
    for (uint64_t until = steady_ms() + WRITES_TIMEOUT_MS; steady_ms() < until;
         poll(NULL, 0, WRITES_POLL_MS)) {
        AUTO(frame_clear) Frame reply = {0};
        if (query_counters(client, false, &reply) < 0 ||
            counters_get(frame_reply(&reply)->counters, COUNTER_WRITING) == 0)
            return;
    }
}

/* Waits until the job's entries are in the fleet and, if the daemon is the user's own, on disk. */
static void entries_await(oncecache_client *client, DaemonConn *conn, bool same_daemon,
                          uint64_t upload_wait_ms) {
    if (same_daemon && !conn->broken && conn->daemon->liveness != DAEMON_SILENT)
        uploads_await(client, conn, upload_wait_ms);
    if (!*client->endpoint.socket && strcmp(conn->path, SYSTEM_SOCKET) != 0)
        writes_await(client);
}

static bool is_told_to_stop(void *unused) {
    (void)unused;
    return stop_signal_pending() != 0;
}

/* A stall is worth outlasting for the sake of a check or a file, but not for the closing line. */
static bool report_is_needed(const Invocation *invocation, const ChildExit *ending) {
    return !ending->interrupted &&
           (option_value(invocation, REQUIRE_HITS) || option_value(invocation, VERIFY) ||
            option_value(invocation, TRACE) || option_value(invocation, EXPORT));
}

/* The command just runs. What needs the cache fails, so that no check passes unchecked. */
static int run_disabled(const Invocation *invocation) {
    static const size_t needs_cache[] = {REQUIRE_HITS, VERIFY, TRACE, EXPORT};
    ChildExit ending;

    TRY(child_run(invocation->operands, &ending));
    for (size_t i = 0; i < COUNT_OF(needs_cache); i++) {
        size_t option = needs_cache[i];
        if (!option_value(invocation, option))
            continue;
        say("--%s needs the cache, and " DISABLE_VARIABLE " has turned it off",
            invocation->command->options[option].name);
        if (ending.wait_status == 0)
            return option == TRACE || option == EXPORT ? EXIT_OTHER : EXIT_MISS;
        return child_exit_like(ending.wait_status);
    }
    if (!option_value(invocation, QUIET))
        say("ran without the cache: " DISABLE_VARIABLE " is set");
    return child_exit_like(ending.wait_status);
}

static int run(Invocation *invocation) {
    /* Open throughout, so that a daemon does not find itself idle between two compiles. */
    AUTO(daemon_conn_close) DaemonConn *conn = NULL;
    bool watched = option_value(invocation, TRACE) || option_value(invocation, EXPORT);
    AUTO(marker_end) Marker misses = {"", ""};
    AUTO(marker_end) Marker differences = {"", ""};
    AUTO(workers_end) Workers workers = {0};
    ChildSetup setup = {.out = -1, .err = -1, .context = &workers, .tick_ms = lost_workers_watch};
    JobState *outer;
    ChildExit ending;
    uint64_t upload_wait_ms;

    TRY(options_check(invocation));
    TRY(upload_wait_parse(invocation, &upload_wait_ms));
    if (cache_is_disabled())
        return run_disabled(invocation);
    if (option_value(invocation, REQUIRE_HITS))
        TRY(marker_begin(&misses, "require-hits", MISS_FILE_VARIABLE));
    if (option_value(invocation, VERIFY))
        TRY(marker_begin(&differences, "verify", DIFFERENCE_FILE_VARIABLE));
    TRY(environment_prepare(invocation));
    Status reached = daemon_connect_or_start(invocation->client, &conn);
    if (client_map_error(invocation->client, reached) < 0 && !*invocation->client->endpoint.socket)
        client_log_once(invocation->client, NOTICE_UNAVAILABLE, ONCECACHE_LOG_WARNING,
                        "compiling without the cache: %s", error_message());
    if (conn)
        TRY(job_pin_daemon(invocation->client, conn));
    /* Prefetching only saves time, so a failure is ignored. */
    if (conn)
        (void)job_prefetch(conn, invocation->operands);
    watched = watched && conn && timeline_begin(conn) >= 0;
    job_state_begin(invocation->client, &outer);
    workers_begin(&workers, invocation->client->endpoint.job,
                  option_value(invocation, REQUIRE_HITS));

    Stopwatch watch = stopwatch_start();
    TRY(child_run_with(invocation->operands, &setup, &ending));
    TimeUsed used = stopwatch_read(watch);
    oncecache_set_interrupt(is_told_to_stop, NULL);
    invocation->client->endpoint.impatient = !report_is_needed(invocation, &ending);
    /* A daemon that is started now would have nothing to say about the job. */
    free(take(invocation->client->endpoint.starter));
    job_state_end(invocation->client, outer);
    bool same_daemon = conn && !daemon_conn_is_lost(conn);
    bool met =
        job_report(invocation, &workers, &misses, &differences, used, conn != NULL, same_daemon);
    int result = met ? EXIT_DONE : EXIT_MISS;
    if (files_write(invocation, watched && same_daemon ? conn : NULL,
                    ending.wait_status == 0 && !ending.interrupted) < 0) {
        say("%s", error_message());
        result = result == EXIT_DONE ? EXIT_OTHER : result;
    }
    if (conn && !ending.interrupted)
        entries_await(invocation->client, conn, same_daemon, upload_wait_ms);
    /* Ending by a signal runs no cleanup. */
    marker_end_cleanup(&misses);
    marker_end_cleanup(&differences);
    return ending.wait_status == 0 ? result : child_exit_like(ending.wait_status);
}

const Command run_command = {
    .name = "run",
    .operands = "-- COMMAND...",
    .operand_count = OPERANDS_ARE_COMMAND,
    .summary = "Run a command, and all that it starts, with the cache",
    .details =
        "Programs that use JAX, torch.compile, Triton, TensorFlow, CuTe DSL, nvcc or\n"
        "NVRTC need no edit, and any other runs as usual. With no ONCECACHE_SOCKET and no\n"
        "system daemon, this starts a daemon of your own. It ends as the command does,\n"
        "unless that succeeded and --require-hits, --verify, --trace or --export did not.\n\n"
        "A process that imports a framework and cannot find its adapter is named, and\n"
        "fails --require-hits. With ONCECACHE_DISABLE=1, the command just runs.\n\n"
        "With --verify, hits are compiled as well and compared, and the job uses the\n"
        "fresh result. FRACTION, such as 0.1 or 10%, is the share of programs to check.\n"
        "The check fails if a hit differs, or if no hit was compared.",
    .example = "oncecache run -- python train.py\n"
               "oncecache run --trace start.json -- torchrun --nproc-per-node 8 train.py\n"
               "oncecache run --export warm.tar.zst -- python train.py --steps 1\n"
               "oncecache run --require-hits -- python train.py --steps 1\n"
               "oncecache run --verify=10% -- python train.py",
    .options =
        {
            [QUIET] = {"quiet", 'q', OPTION_FLAG, NULL, "leave out the summary line"},
            [KEEP_IR] = {"keep-ir", 0, OPTION_FLAG, NULL, "attach each program's IRs to its entry"},
            [RECOMPILE] = {"recompile", 0, OPTION_OPTIONAL, "TOKEN",
                           "replace entries not published with TOKEN (random)"},
            [SHARE_ACROSS_RANKS] = {"share-across-ranks", 0, OPTION_FLAG, NULL,
                                    "one rank compiles a GPU program, the others load it"},
            [PJRT_PLUGINS] = {"pjrt-plugins", 0, OPTION_FLAG, NULL,
                              "also cache JAX on TPU and other PJRT plugins"},
            [NO_INTERCEPT] = {"no-intercept", 0, OPTION_FLAG, NULL,
                              "leave LD_PRELOAD alone, and so nvcc and NVRTC"},
            [REQUIRE_HITS] = {"require-hits", 0, OPTION_OPTIONAL, "cacheable",
                              "fail if it compiled anything (that is cacheable)"},
            [VERIFY] = {"verify", 0, OPTION_OPTIONAL, "FRACTION",
                        "compile hits as well, and fail if one differs"},
            [TRACE] = {"trace", 0, OPTION_VALUE, "FILE",
                       "write a timeline of the workers, for Perfetto"},
            [EXPORT] = {"export", 0, OPTION_VALUE, "FILE",
                        "write the entries that it used to an archive"},
            [UPLOAD_WAIT] = {"upload-wait", 0, OPTION_VALUE, "TIME",
                             "wait this long for uploads to the fleet (" UPLOAD_WAIT_DEFAULT ")"},
        },
    .run = run,
};
