#include "client/cc/output/capture.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/threads.h"
#include "client/cc/util/uncacheable.h"

/* How long leftover processes may keep the pipes open after the compiler has exited. */
#define GRACE_MS 1000
#define PIPE_SIZE (64 * KIB)
/*
 * Polls allowed after the deadline, in case this process was stopped or starved: one to drain a
 * pipe, and one to see its end.
 */
#define LATE_ROUNDS 2

static bool pipe_buffer_open(PipeBuffer *pipe_buffer) {
    int ends[2];

    pipe_buffer->stream = open_memstream(&pipe_buffer->text, &pipe_buffer->size);
    if (!pipe_buffer->stream || pipe2(ends, O_CLOEXEC) < 0)
        return false;
    pipe_buffer->read_fd = descriptor_past_stdio(ends[0]);
    pipe_buffer->write_fd = descriptor_past_stdio(ends[1]);
    return pipe_buffer->read_fd >= 0 && pipe_buffer->write_fd >= 0;
}

/* Children inherit the reading end, or their open() would block for ever once we were killed. */
static bool pipe_buffer_open_named(PipeBuffer *pipe_buffer, const char *path) {
    pipe_buffer->stream = open_memstream(&pipe_buffer->text, &pipe_buffer->size);
    if (!pipe_buffer->stream || mkfifo(path, 0600) < 0)
        return false;
    pipe_buffer->read_fd = descriptor_past_stdio(open(path, O_RDONLY | O_NONBLOCK));
    pipe_buffer->write_fd = descriptor_past_stdio(open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC));
    return pipe_buffer->write_fd >= 0 && fcntl(pipe_buffer->read_fd, F_SETFD, 0) == 0;
}

static void pipe_buffer_close(PipeBuffer *pipe_buffer) {
    close_and_forget(&pipe_buffer->read_fd);
    if (pipe_buffer->stream)
        fclose(pipe_buffer->stream);
    free(pipe_buffer->text);
}

/* Reads once. Returns false if output was lost. */
static bool pipe_buffer_drain(PipeBuffer *pipe_buffer) {
    char chunk[PIPE_SIZE];
    ssize_t size = read(pipe_buffer->read_fd, chunk, sizeof chunk);

    if (size > 0)
        return fwrite(chunk, 1, (size_t)size, pipe_buffer->stream) == (size_t)size;
    close_and_forget(&pipe_buffer->read_fd);
    return size == 0;
}

static Bytes pipe_buffer_copy(PipeBuffer *pipe_buffer, Arena *arena, bool *complete) {
    if (!pipe_buffer->stream)
        return (Bytes){"", 0};
    *complete &= fflush(pipe_buffer->stream) == 0;
    return (Bytes){arena_copy(arena, pipe_buffer->text, pipe_buffer->size), pipe_buffer->size};
}

static bool pipes_are_closed(const OutputCapture *capture) {
    return capture->out.read_fd < 0 && capture->err.read_fd < 0 && capture->report.read_fd < 0;
}

static void *reader_main(void *argument) {
    OutputCapture *capture = argument;
    PipeBuffer *out = &capture->out, *err = &capture->err, *report = &capture->report;
    uint64_t deadline = 0;
    bool complete = true;

    for (int late = 0; !pipes_are_closed(capture) && late < LATE_ROUNDS;) {
        struct pollfd events[] = {{out->read_fd, POLLIN},
                                  {err->read_fd, POLLIN},
                                  {report->read_fd, POLLIN},
                                  {deadline ? -1 : capture->exit_event, POLLIN}};
        uint64_t now = steady_ms();
        int timeout = !deadline ? -1 : now < deadline ? (int)(deadline - now) : 0;

        late += timeout == 0;
        if (TEMP_FAILURE_RETRY(poll(events, COUNT_OF(events), timeout)) < 0)
            break;
        if (events[0].revents)
            complete &= pipe_buffer_drain(out);
        if (events[1].revents)
            complete &= pipe_buffer_drain(err);
        if (events[2].revents)
            complete &= pipe_buffer_drain(report);
        if (events[3].revents)
            deadline = steady_ms() + GRACE_MS;
    }
    capture->complete = complete && pipes_are_closed(capture);
    /* Close the pipes, so that a leftover process cannot block on a full one. */
    close_and_forget(&out->read_fd);
    close_and_forget(&err->read_fd);
    close_and_forget(&report->read_fd);
    return NULL;
}

Status output_capture_open(OutputCapture *capture, const char *report_path) {
    *capture = (OutputCapture){.out = {-1, -1}, .err = {-1, -1}, .report = {-1, -1}};
    capture->exit_event = descriptor_past_stdio(eventfd(0, EFD_CLOEXEC));
    if (capture->exit_event < 0 || !pipe_buffer_open(&capture->out) ||
        !pipe_buffer_open(&capture->err) ||
        (report_path && !pipe_buffer_open_named(&capture->report, report_path)))
        return error_from_errno("cannot keep what the compiler prints");

    int failure = thread_start_without_signals(&capture->thread, reader_main, capture);
    capture->running = failure == 0;
    errno = failure;
    return failure ? error_from_errno("cannot keep what the compiler prints") : ONCECACHE_OK;
}

static void reader_stop(OutputCapture *capture) {
    close_and_forget(&capture->out.write_fd);
    close_and_forget(&capture->err.write_fd);
    close_and_forget(&capture->report.write_fd);
    if (!capture->running)
        return;
    eventfd_write(capture->exit_event, 1);
    pthread_join(capture->thread, NULL);
    capture->running = false;
}

void output_capture_close_cleanup(OutputCapture *capture) {
    reader_stop(capture);
    pipe_buffer_close(&capture->out);
    pipe_buffer_close(&capture->err);
    pipe_buffer_close(&capture->report);
    close_cleanup(&capture->exit_event);
}

CapturedOutput output_capture_finish(OutputCapture *capture, Arena *arena) {
    reader_stop(capture);

    CapturedOutput captured = {.complete = capture->complete};
    captured.out = pipe_buffer_copy(&capture->out, arena, &captured.complete);
    captured.err = pipe_buffer_copy(&capture->err, arena, &captured.complete);
    captured.report = pipe_buffer_copy(&capture->report, arena, &captured.complete);
    return captured;
}

Status captured_require_complete(CapturedOutput captured, const char *compiler) {
    if (captured.complete)
        return ONCECACHE_OK;
    return error_uncacheable(UNCACHEABLE_UNKNOWN_COMPILER,
                             "%s leaves a process behind that may print more", compiler);
}
