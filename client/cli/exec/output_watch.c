#include "client/cli/exec/output_watch.h"

#include <poll.h>
#include <stdalign.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>

#include "base/cleanup.h"
#include "base/files.h"
#include "base/threads.h"

#define EVENTS_OF_WRITING (IN_CREATE | IN_MODIFY)
#define EVENTS_OF_REMOVAL (IN_DELETE | IN_MOVED_FROM)
#define EVENTS_WATCHED (EVENTS_OF_WRITING | EVENTS_OF_REMOVAL | IN_CLOSE_WRITE | IN_MOVED_TO)

static WriteState state_after(WriteState state, uint32_t event) {
    if (state == WRITE_NONE && (event & EVENTS_OF_REMOVAL))
        return WRITE_NONE;
    if (state == WRITE_NONE && (event & IN_MOVED_TO))
        return WRITE_RENAMED;
    if ((state == WRITE_NONE && (event & EVENTS_OF_WRITING)) ||
        (state == WRITE_OPEN && (event & IN_MODIFY)))
        return WRITE_OPEN;
    return state < WRITE_CLOSED && (event & IN_CLOSE_WRITE) ? WRITE_CLOSED : WRITE_REPEATED;
}

static void event_apply(OutputWatch *watch, const struct inotify_event *event) {
    if (event->mask & (IN_Q_OVERFLOW | IN_IGNORED))
        watch->state = WRITE_REPEATED;
    if (event->len == 0)
        return;
    if (strcmp(event->name, watch->name) == 0)
        watch->state = state_after(watch->state, event->mask);
    if (strncmp(event->name, watch->marker_prefix, strlen(watch->marker_prefix)) == 0)
        watch->saw_marker = true;
}

/* Reads until the queue is empty. */
static void events_read(OutputWatch *watch) {
    alignas(struct inotify_event) char buffer[16 * KIB];

    for (ssize_t size; (size = read(watch->events, buffer, sizeof buffer)) > 0;) {
        for (const char *at = buffer; at < buffer + size;) {
            const struct inotify_event *event = (const void *)at;
            event_apply(watch, event);
            at += sizeof *event + event->len;
        }
    }
}

static void *watch_main(void *argument) {
    OutputWatch *watch = argument;
    struct pollfd ready[] = {{watch->stop_event, POLLIN}, {watch->events, POLLIN}};

    while (poll(ready, COUNT_OF(ready), -1) >= 0 && !ready[0].revents)
        events_read(watch);
    return NULL;
}

Status output_watch_start(OutputWatch *watch, const char *folder) {
    watch->events = descriptor_past_stdio(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
    if (watch->events < 0 ||
        inotify_add_watch(watch->events, folder, EVENTS_WATCHED | IN_EXCL_UNLINK) < 0 ||
        (watch->stop_event = descriptor_past_stdio(eventfd(0, EFD_CLOEXEC))) < 0)
        return error_from_errno("cannot watch %s with inotify", folder);

    errno = thread_start_without_signals(&watch->thread, watch_main, watch);
    watch->running = errno == 0;
    return watch->running ? ONCECACHE_OK : error_from_errno("cannot watch %s", folder);
}

void output_watch_stop(OutputWatch *watch) {
    if (!watch->running)
        return;
    eventfd_write(watch->stop_event, 1);
    pthread_join(watch->thread, NULL);
    watch->running = false;
    events_read(watch);
}

void output_watch_close(OutputWatch *watch) {
    output_watch_stop(watch);
    close_and_forget(&watch->events);
    close_and_forget(&watch->stop_event);
}
