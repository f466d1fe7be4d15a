#include "client/cc/output/capture.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/threads.h"
#include "client/cc/uncacheable.h"

#define PATIENCE_MS 1000
#define PIPE_SIZE (64 * KIB)
/* If we were stopped past the deadline: one round empties a pipe, and the next finds its end. */
#define LATE_ROUNDS 2

static bool channel_open(Channel *channel) {
    int ends[2];

    channel->kept = open_memstream(&channel->text, &channel->size);
    if (!channel->kept || pipe2(ends, O_CLOEXEC) < 0)
        return false;
    channel->ours = descriptor_past_stdio(ends[0]);
    channel->theirs = descriptor_past_stdio(ends[1]);
    return channel->ours >= 0 && channel->theirs >= 0;
}

static void channel_close(Channel *channel) {
    close_and_forget(&channel->ours);
    if (channel->kept)
        fclose(channel->kept);
    free(channel->text);
}

/* False if something is lost. */
static bool channel_drain(Channel *channel) {
    char piece[PIPE_SIZE];
    ssize_t size = read(channel->ours, piece, sizeof piece);

    if (size > 0)
        return fwrite(piece, 1, (size_t)size, channel->kept) == (size_t)size;
    close_and_forget(&channel->ours);
    return size == 0;
}

static Bytes channel_copy(Channel *channel, Arena *arena, bool *whole) {
    *whole &= fflush(channel->kept) == 0;
    return (Bytes){arena_copy(arena, channel->text, channel->size), channel->size};
}

static void *transcript_main(void *argument) {
    Transcript *transcript = argument;
    Channel *out = &transcript->out, *err = &transcript->err;
    uint64_t deadline = 0;
    bool whole = true;

    for (int late = 0; (out->ours >= 0 || err->ours >= 0) && late < LATE_ROUNDS;) {
        struct pollfd events[] = {
            {out->ours, POLLIN}, {err->ours, POLLIN}, {deadline ? -1 : transcript->ended, POLLIN}};
        uint64_t now = steady_ms();
        int timeout = !deadline ? -1 : now < deadline ? (int)(deadline - now) : 0;

        late += timeout == 0;
        if (TEMP_FAILURE_RETRY(poll(events, COUNT_OF(events), timeout)) < 0)
            break;
        if (events[0].revents)
            whole &= channel_drain(out);
        if (events[1].revents)
            whole &= channel_drain(err);
        if (events[2].revents)
            deadline = steady_ms() + PATIENCE_MS;
    }
    transcript->whole = whole && out->ours < 0 && err->ours < 0;
    /* Nobody may block on a pipe that is no longer emptied. */
    close_and_forget(&out->ours);
    close_and_forget(&err->ours);
    return NULL;
}

Status transcript_open(Transcript *transcript) {
    *transcript = (Transcript){.out = {-1, -1}, .err = {-1, -1}};
    transcript->ended = descriptor_past_stdio(eventfd(0, EFD_CLOEXEC));
    if (transcript->ended < 0 || !channel_open(&transcript->out) || !channel_open(&transcript->err))
        return error_from_errno("cannot keep what the compiler prints");

    int failure = thread_start_without_signals(&transcript->thread, transcript_main, transcript);
    transcript->running = failure == 0;
    errno = failure;
    return failure ? error_from_errno("cannot keep what the compiler prints") : ONCECACHE_OK;
}

static void transcript_stop(Transcript *transcript) {
    close_and_forget(&transcript->out.theirs);
    close_and_forget(&transcript->err.theirs);
    if (!transcript->running)
        return;
    eventfd_write(transcript->ended, 1);
    pthread_join(transcript->thread, NULL);
    transcript->running = false;
}

void transcript_close(Transcript *transcript) {
    transcript_stop(transcript);
    channel_close(&transcript->out);
    channel_close(&transcript->err);
    close_cleanup(&transcript->ended);
}

Printed transcript_finish(Transcript *transcript, Arena *arena) {
    transcript_stop(transcript);

    Printed printed = {.whole = transcript->whole};
    printed.out = channel_copy(&transcript->out, arena, &printed.whole);
    printed.err = channel_copy(&transcript->err, arena, &printed.whole);
    return printed;
}

Status printed_require_whole(Printed printed, const char *compiler) {
    if (printed.whole)
        return ONCECACHE_OK;
    return refuse(REFUSAL_UNKNOWN_COMPILER, "%s leaves a process behind that may print more",
                  compiler);
}
