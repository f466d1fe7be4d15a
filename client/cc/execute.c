/*
 * Produces the compile's result, once its dependencies are known.
 *
 * 1. Fetch the entry that serves this location, or its lease (lookup.h).
 * 2. On a hit, write the output and the dependency file, and print the stored messages. Under
 *    `run --verify`, run the compiler instead, and compare its output with the hit (verify.h).
 * 3. Otherwise fetch a deferred header (deferred_header.h), run the compiler, capture its messages,
 *    and copy its output into place. If no input changed in the meantime, and the assembler read no
 *    file, publish.
 *
 * The compiler writes into a private folder, and what is published comes from there. Any number of
 * processes, on any host, may write the caller's output path at the same time.
 *
 * A failed check only prevents the publish: the caller still gets what the compiler made. A failed
 * compile is reported to the daemon, so that the waiters compile for themselves.
 */
#include "client/cc/execute.h"

#include <assert.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/tree.h"
#include "client/cc/deferred_header.h"
#include "client/cc/deps/assembler_report.h"
#include "client/cc/deps/assembler_trace.h"
#include "client/cc/deps/depscan.h"
#include "client/cc/lookup.h"
#include "client/cc/manifest.h"
#include "client/cc/output/capture.h"
#include "client/cc/output/diagnostics.h"
#include "client/cc/util/aux_entries.h"
#include "client/cc/util/uncacheable.h"
#include "client/cc/verify.h"
#include "client/common/child.h"
#include "client/common/command.h"
#include "client/common/output.h"

/* An entry's parts other than the output file. Empty ones are omitted. */
#define PART_OUT "stdout"
#define PART_ERR "stderr"
#define PART_PATHS "paths" /* the publisher's paths, as they appear in the messages */

/* nvcc splits its flags at commas, and passes paths through a shell. */
#define PLAIN_PATH_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789/._-+@:"

typedef struct Execution {
    CcContext *ctx;
    Location location;
    Lookup lookup;
    AssemblerTrace assembler_trace;

    const char *private_folder;
    const char *written;     /* where the compiler puts the output */
    const char *report_path; /* where the assembler reports, or NULL if none runs */
    Bytes output;
    bool output_raced; /* the compile may have read what another process put at the output path */
    CapturedOutput captured;
} Execution;

static void private_folder_remove(Execution *execution) {
    if (execution->private_folder)
        tree_remove(take(execution->private_folder));
}

static void execution_clear_cleanup(Execution *execution) {
    assembler_trace_close(&execution->assembler_trace);
    private_folder_remove(execution);
    lookup_clear(&execution->lookup);
}

/* Ignores write errors, as a compiler does when its stdout or stderr is closed. */
static void messages_print(CapturedOutput captured) {
    (void)output_write_fd(STDOUT_FILENO, "a message", captured.out.data, captured.out.size);
    (void)output_write_fd(STDERR_FILENO, "a message", captured.err.data, captured.err.size);
}

static const char *depfile_expected(const CcContext *ctx) {
    if (!args_depfile_has_placeholder(&ctx->args) ||
        !str_starts_with(ctx->deps.depfile, DEPFILE_TARGET))
        return ctx->deps.depfile;
    return arena_format(ctx->arena, "%s%s", ctx->args.output,
                        ctx->deps.depfile + strlen(DEPFILE_TARGET));
}

static Status entry_replay(const Execution *execution) {
    const CcContext *ctx = execution->ctx;
    const oncecache_entry *entry = execution->lookup.entry;
    StrList publisher_paths = strlist_unpack(ctx->arena, entry_bytes(entry, PART_PATHS));
    const char *depfile = depfile_expected(ctx);

    if (ctx->args.depfile_path)
        TRY(output_replace(ctx->args.depfile_path, depfile, strlen(depfile), false));
    TRY(output_write_part(ctx->args.output, entry, ONCECACHE_EXECUTABLE));
    messages_print((CapturedOutput){
        diagnostics_rewrite_paths(ctx->arena, entry_bytes(entry, PART_OUT), publisher_paths,
                                  ctx->deps.paths),
        diagnostics_rewrite_paths(ctx->arena, entry_bytes(entry, PART_ERR), publisher_paths,
                                  ctx->deps.paths),
    });
    /* `oncecache run` prints this hint once for the whole job. */
    if ((ctx->args.roles & ROLE_DUMP) && !getenv("ONCECACHE_JOB"))
        say("%s came from the cache; `oncecache dump %.12s DIR` writes its intermediate files",
            ctx->args.output, oncecache_key_hex(execution->lookup.key));
    return ONCECACHE_OK;
}

static Status private_folder_make(Execution *execution) {
    const CcContext *ctx = execution->ctx;
    const char *temporary = getenv("TMPDIR");
    char folder[PATH_MAX];

    if (!temporary || *temporary != '/' ||
        (ctx->args.family == FAMILY_NVCC && temporary[strspn(temporary, PLAIN_PATH_LETTERS)]))
        temporary = "/tmp";
    TRY(path_format(folder, "%s/oncecache-out-XXXXXX", temporary));
    if (!mkdtemp(folder))
        return error_from_errno("cannot make %s", folder);
    execution->private_folder = arena_format(ctx->arena, "%s", folder);
    execution->written = arena_format(ctx->arena, "%s/%s", folder, path_name(ctx->args.output));
    /* Named like the folder, so that it is never the output's name. */
    if (ctx->deps.flags & DEP_RUNS_ASSEMBLER)
        execution->report_path = arena_format(ctx->arena, "%s/%s", folder, path_name(folder));
    return ONCECACHE_OK;
}

static void command_add_dump(Execution *execution, StrList *command, const char *folder) {
    Arena *arena = execution->ctx->arena;
    const CompilerArgs *args = &execution->ctx->args;

    if (args->family == FAMILY_NVCC) {
        strlist_add_all(arena, command, STRLIST("--keep", "--keep-dir", folder));
        return;
    }
    /* The only way to redirect these files in both gcc and clang is to move the output too. */
    execution->written = arena_format(arena, "%s/%s", folder, path_name(args->output));
    strlist_add(arena, command, "-save-temps=obj");
}

/* The dependency file keeps the path and the target that the caller's output gives it. */
static void command_add_output(const Execution *execution, StrList *command) {
    Arena *arena = execution->ctx->arena;
    const CompilerArgs *args = &execution->ctx->args;

    strlist_add_all(arena, command, STRLIST("-o", execution->written));
    if (args->depfile_path && !(args->roles & ROLE_DEPFILE_PATH))
        strlist_add_all(arena, command, STRLIST("-MF", args->depfile_path));
    if (args->depfile_path && !(args->roles & ROLE_DEPFILE_TARGET))
        strlist_add_all(arena, command,
                        STRLIST(args->family == FAMILY_NVCC ? "-MT" : "-MQ", args->depfile_target));
}

/* The user's command line, with the private output, and any intermediate files in `folder`. */
static char **command_make(Execution *execution, const char *folder) {
    CcContext *ctx = execution->ctx;
    StrList given = args_to_command(ctx->arena, &ctx->args, ROLES_DUMP | ROLE_OUTPUT);
    StrList command = {0};

    strlist_add(ctx->arena, &command, given.items[0]);
    /* The compiler sees our pipe, not the terminal. A user's later flag overrides this. */
    if (execution->location.on_terminal)
        strlist_add(ctx->arena, &command, "-fdiagnostics-color=always");
    strlist_add_all(ctx->arena, &command, (StrList){given.items + 1, given.count - 1});
    if (folder)
        command_add_dump(execution, &command, folder);
    command_add_output(execution, &command);
    if (execution->report_path)
        assembler_report_request(ctx->arena, ctx->args.family, execution->report_path, &command);
    return (char **)command.items;
}

static Status compiler_run(Execution *execution, ChildExit *ending) {
    AUTO(output_capture_close) OutputCapture capture;
    const CompilerArgs *args = &execution->ctx->args;
    Stopwatch watch = stopwatch_start();
    /* Only a lease holder writes intermediate files. */
    const char *dumps = execution->lookup.lease
                            ? oncecache_lease_dump_folder(execution->lookup.lease, DUMP_LABEL)
                            : NULL;

    TRY(output_capture_open(&capture, execution->report_path));
    ChildSetup setup = {capture.out.write_fd, capture.err.write_fd};
    if (execution->lookup.lease)
        assembler_trace_start(&execution->assembler_trace, execution->ctx, dumps, &setup);
    /* gcc would load the old precompiled header if the source includes the header itself. */
    if (args->mode == MODE_HEADER)
        unlink(args->output);
    TRY(child_run_with(command_make(execution, dumps), &setup, ending));
    execution->output_raced = args->mode == MODE_HEADER && access(args->output, F_OK) == 0;
    execution->ctx->times.compile = stopwatch_read(watch);
    execution->captured = output_capture_finish(&capture, execution->ctx->arena);
    assembler_trace_stop(&execution->assembler_trace);
    return ONCECACHE_OK;
}

/* Fails if our changes to the call have changed its result. The caller then runs it unchanged. */
static Status run_check(const Execution *execution) {
    if (execution->assembler_trace.failed)
        return error_set(ONCECACHE_E_SYSTEM, "cannot trace the compiler");
    if (bytes_contain(execution->captured.out, execution->private_folder) ||
        bytes_contain(execution->captured.err, execution->private_folder))
        return error_set(ONCECACHE_E_SYSTEM, "the compiler's messages name %s",
                         execution->private_folder);
    return ONCECACHE_OK;
}

static Status output_deliver(Execution *execution) {
    const CcContext *ctx = execution->ctx;

    TRY(arena_read_path(ctx->arena, execution->written, &execution->output));
    /* gold names a library's base version after the output, unless it has a soname. */
    if (bytes_contain(execution->output, execution->private_folder))
        return error_set(ONCECACHE_E_SYSTEM, "the output names %s", execution->private_folder);
    return output_replace(ctx->args.output, execution->output.data, execution->output.size,
                          ctx->args.mode == MODE_SHARED);
}

/* Checks that the real compile wrote the dependency file that the probes predicted. */
static Status depfile_check(const CcContext *ctx) {
    Bytes depfile;

    if (!ctx->args.depfile_path)
        return ONCECACHE_OK;
    TRY(arena_read_path(ctx->arena, ctx->args.depfile_path, &depfile));
    if (!str_equal(depfile.data, depfile_expected(ctx)))
        return error_uncacheable(
            UNCACHEABLE_HIDDEN_INPUT,
            "the dependency file %s differs from the one found before the compile",
            ctx->args.depfile_path);
    return ONCECACHE_OK;
}

/*
 * Checks that no input changed during the compile. If the probes were not fully traced, the
 * snapshot lacks the failed lookups, so only a second scan can find a header that now shadows
 * another.
 */
static Status dependencies_recheck(CcContext *ctx) {
    FsSnapshot snapshot = {ctx->arena, ctx->client};
    Dependencies rescanned;
    StrList query_log;

    TRY(snapshot_recheck(&ctx->named_files));
    TRY(snapshot_recheck(&ctx->probed_files));
    if (!(ctx->deps.flags & DEP_NO_MANIFEST))
        return ONCECACHE_OK;
    TRY(depscan_run(&ctx->args, &ctx->roots, ctx->folder, &snapshot, &rescanned, &query_log));
    for (DepField field = 0; field < FIELD_COUNT; field++)
        if (!str_equal(rescanned.digests[field], ctx->deps.digests[field]))
            return error_uncacheable(UNCACHEABLE_INPUT_CHANGED, "%s became %s during the compile",
                                     ctx->deps.texts[field], rescanned.texts[field]);
    return ONCECACHE_OK;
}

static Status part_add(oncecache_draft *draft, const char *name, Bytes bytes) {
    return bytes.size > 0 ? oncecache_draft_add(draft, name, bytes.data, bytes.size) : ONCECACHE_OK;
}

static Bytes messages_join(Arena *arena, CapturedOutput captured) {
    size_t size = captured.out.size + captured.err.size;
    char *all = arena_allocate(arena, size + 1);

    memcpy(mempcpy(all, captured.out.data, captured.out.size), captured.err.data,
           captured.err.size);
    return (Bytes){all, size};
}

static Status draft_fill(Execution *execution, oncecache_draft *draft, Bytes *bindings) {
    CcContext *ctx = execution->ctx;
    Bytes messages = messages_join(ctx->arena, execution->captured);

    TRY(oncecache_draft_add_file(draft, ONCECACHE_EXECUTABLE, execution->written));
    if (execution->output_raced)
        return error_uncacheable(UNCACHEABLE_OUTPUT_SHARED,
                                 "another process wrote %s during the compile", ctx->args.output);
    TRY(captured_require_complete(execution->captured, ctx->args.compiler));
    if (execution->report_path)
        TRY(assembler_report_check(&ctx->args, execution->captured.report));
    TRY(assembler_trace_check(&execution->assembler_trace));
    TRY(depfile_check(ctx));
    TRY(dependencies_recheck(ctx));

    TRY(location_bindings_make(ctx, &execution->location, execution->output, messages, bindings));
    TRY(part_add(draft, PART_BINDINGS, *bindings));
    TRY(part_add(draft, PART_OUT, execution->captured.out));
    TRY(part_add(draft, PART_ERR, execution->captured.err));
    if (messages.size > 0)
        TRY(part_add(draft, PART_PATHS, strlist_pack(ctx->arena, ctx->deps.paths)));
    oncecache_draft_set_compile_ns(draft, ctx->times.compile.wall_ns);
    oncecache_draft_set_compile_cpu_ns(draft, ctx->times.compile.cpu_ns);
    return ONCECACHE_OK;
}

static void result_publish(Execution *execution) {
    AUTO(oncecache_draft_free) oncecache_draft *draft = NULL;
    Bytes bindings;

    bool ready = oncecache_draft_new(&draft) >= 0 && draft_fill(execution, draft, &bindings) >= 0;
    unlink(execution->written); /* it may be among the dumps, which are published too */
    if (!ready) {
        const char *message = arena_format(execution->ctx->arena, "%s", error_message());
        uncacheable_count_result(execution->ctx->client, execution->ctx->args.output);
        oncecache_lease_fail(execution->lookup.lease, message);
    } else if (oncecache_lease_publish(execution->lookup.lease, draft) == ONCECACHE_OK) {
        lookup_record(execution->ctx, &execution->location, &execution->lookup, bindings);
    }
}

static void result_verify(Execution *execution, bool compiled) {
    CcContext *ctx = execution->ctx;

    if (dependencies_recheck(ctx) < 0)
        (void)oncecache_count_unverified(ctx->client, UNCACHEABLE_INPUT_CHANGED);
    else if (compiled)
        hit_verify_output(ctx, execution->lookup.key, execution->lookup.entry, execution->output);
    else
        hit_verify_failure(ctx, execution->lookup.key, execution->lookup.entry,
                           messages_join(ctx->arena, execution->captured));
}

/* With a lease it publishes the result, and with a hit it verifies that hit. */
static int compile(Execution *execution) {
    const CcContext *ctx = execution->ctx;
    ChildExit ending;

    TRY(private_folder_make(execution));
    TRY(compiler_run(execution, &ending));
    bool stopped = WIFSIGNALED(ending.wait_status) || ending.interrupted;
    if (!stopped)
        TRY(run_check(execution));
    /* After a failure, an older output must not pass for this compile's. */
    if (ending.wait_status != 0)
        unlink(ctx->args.output);
    else if (output_deliver(execution) < 0 && !stopped)
        return ONCECACHE_E_SYSTEM;
    messages_print(execution->captured);
    /* An interrupted compiler may exit with status 0 and leave a partial file. */
    if (execution->lookup.entry && !stopped) {
        result_verify(execution, ending.wait_status == 0);
    } else if (ending.wait_status == 0 && !stopped) {
        result_publish(execution);
        return EXIT_DONE;
    }
    private_folder_remove(execution);
    /* If the compiler was killed, we die by the same signal, and the next waiter gets the lease. */
    int exit_status = child_exit_like(ending.wait_status);
    if (!stopped)
        oncecache_lease_fail(
            execution->lookup.lease,
            arena_format(ctx->arena, "%s exited with status %d", ctx->args.compiler, exit_status));
    return exit_status;
}

/* Fetches a deferred header. Returns false if it is not the file that `ctx->deps` assumes. */
static bool inputs_make_real(CcContext *ctx) {
    FsSnapshot real = {ctx->arena, ctx->client};

    if (!deferred_header_fetch(ctx))
        return true;
    bool is_same = snapshot_merge(&real, &ctx->probed_files) >= 0;
    uncacheable_forget_reason();
    ctx->probed_files = is_same ? real : (FsSnapshot){ctx->arena, ctx->client};
    return is_same;
}

/* Sets `*must_restart` instead, if `ctx->deps` turns out to be for another precompiled header. */
static int result_try(CcContext *ctx, bool *must_restart) {
    AUTO(execution_clear)
    Execution execution = {ctx, location_collect(ctx), .assembler_trace = ASSEMBLER_TRACE_INIT};

    if ((ctx->args.roles & ROLE_DUMP) && (ctx->deps.flags & DEP_EMBEDS_TEMPS_FOLDER))
        return error_uncacheable(UNCACHEABLE_UNKNOWN_FLAG,
                                 "with -save-temps, the output would name a dump folder");
    TRY(lookup_run(ctx, &execution.location, &execution.lookup));
    assert(!execution.lookup.entry != !execution.lookup.lease);
    if (execution.lookup.lease && oncecache_lease_cache_unavailable(execution.lookup.lease))
        return error_set(ONCECACHE_E_SYSTEM, "the daemon no longer answers");
    if (execution.lookup.lease || hit_should_verify(ctx, execution.lookup.key)) {
        *must_restart = !inputs_make_real(ctx);
        return *must_restart ? EXIT_DONE : compile(&execution);
    }
    /* Without the cache, a second rank in this folder would only have waited for the header. */
    bool is_repeat = execution.lookup.digest_only && deferred_header_has_stub(ctx);
    TRY(execution.lookup.digest_only ? deferred_header_write_stub(ctx, execution.lookup.entry)
                                     : entry_replay(&execution));
    ctx->times.hit_cost_ns = oncecache_entry_cost_ns(execution.lookup.entry);
    ctx->times.hit_cost_cpu_ns =
        is_repeat ? 0 : oncecache_entry_cost_cpu_ns(execution.lookup.entry);
    return EXIT_DONE;
}

int result_get(CcContext *ctx) {
    bool must_restart = false;
    int result = result_try(ctx, &must_restart);

    if (!must_restart)
        return result;
    /* No header is deferred any longer, so this is the last try. */
    TRY(dependencies_find(ctx));
    return result_try(ctx, &must_restart);
}
