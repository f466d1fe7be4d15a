#include "daemon/runtime/log.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/threads.h"

/*
 * A rate limit, since clients can cause warnings and must not be able to fill the disk with them.
 */
#define WINDOW_MS 10000
#define LINES_PER_WINDOW 200
#define TEXT_SIZE 4096
#define BUFFER_SIZE (256 * KIB)
#define FLUSH_MS 1000

typedef struct Buffer {
    char text[BUFFER_SIZE];
    size_t size;
    unsigned dropped; /* lines that came after these, and did not fit */
} Buffer;

typedef struct Line {
    char text[TEXT_SIZE + 32];
    size_t size;
} Line;

const char *const log_level_names[LEVEL_COUNT] = {"error", "warning", "info", "debug"};

static _Atomic LogLevel threshold = LEVEL_INFO;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for the variables below */
static pthread_cond_t filled = PTHREAD_COND_INITIALIZER;
static Buffer buffers[2], *filling; /* the thread writes the other; NULL if there is no thread */
static bool for_journal, unwritten;
static uint64_t window_start;
static unsigned window_lines;

void log_set_level(LogLevel level) {
    threshold = level;
}

/* JOURNAL_STREAM may have been inherited by a daemon whose stderr goes elsewhere, so compare it. */
static bool stderr_is_journal(void) {
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat found;
    char ours[48];

    if (!stream || fstat(STDERR_FILENO, &found) < 0)
        return false;
    snprintf(ours, sizeof ours, "%ju:%ju", (uintmax_t)found.st_dev, (uintmax_t)found.st_ino);
    return strcmp(stream, ours) == 0;
}

static Line line_format(LogLevel level, const char *text, bool with_priority) {
    static const char *const priorities[LEVEL_COUNT] = {SD_ERR, SD_WARNING, SD_INFO, SD_DEBUG};
    Line line;

    if (with_priority)
        snprintf(line.text, sizeof line.text, "%s%s\n", priorities[level], text);
    else if (level == LEVEL_INFO)
        snprintf(line.text, sizeof line.text, "oncecached: %s\n", text);
    else
        snprintf(line.text, sizeof line.text, "oncecached: %s: %s\n", log_level_names[level], text);
    line.size = strlen(line.text);
    return line;
}

/* Not through stdio, whose lock a blocked write would hold while the process tries to exit. */
static void stderr_write(const char *text, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(STDERR_FILENO, text + done, size - done);
        if (written < 0 && errno != EINTR)
            return;
        done += (size_t)MAX(written, 0);
    }
}

static void buffer_write(Buffer *buffer) {
    char text[96];

    stderr_write(buffer->text, buffer->size);
    if (buffer->dropped > 0) {
        snprintf(text, sizeof text, "dropped %u log lines, because nothing was reading the log",
                 buffer->dropped);
        Line line = line_format(LEVEL_WARNING, text, for_journal);
        stderr_write(line.text, line.size);
    }
    buffer->size = buffer->dropped = 0;
}

static void *thread_main(void *unused) {
    for (;;) {
        pthread_mutex_lock(&lock);
        while (!(unwritten = filling->size > 0))
            pthread_cond_wait(&filled, &lock);
        Buffer *full = filling;
        filling = &buffers[full == &buffers[0]];
        pthread_mutex_unlock(&lock);
        buffer_write(full);
    }
    return unused;
}

void log_start(void) {
    pthread_t thread;

    pthread_mutex_lock(&lock);
    for_journal = stderr_is_journal();
    if (thread_start_without_signals(&thread, thread_main, NULL) == 0) {
        filling = &buffers[0];
        pthread_setname_np(thread, "log");
        pthread_detach(thread);
    }
    pthread_mutex_unlock(&lock);
}

void log_flush(void) {
    for (uint64_t until = steady_ms() + FLUSH_MS; steady_ms() < until; poll(NULL, 0, 1)) {
        pthread_mutex_lock(&lock);
        bool done = !unwritten;
        pthread_mutex_unlock(&lock);
        if (done)
            return;
    }
}

static void line_write(LogLevel level, const char *text) {
    pthread_mutex_lock(&lock);
    Line line = line_format(level, text, filling ? for_journal : stderr_is_journal());
    if (!filling) {
        stderr_write(line.text, line.size);
    } else if (filling->dropped > 0 || filling->size + line.size > BUFFER_SIZE) {
        filling->dropped++;
    } else {
        memcpy(filling->text + filling->size, line.text, line.size);
        filling->size += line.size;
        unwritten = true;
        pthread_cond_signal(&filled);
    }
    pthread_mutex_unlock(&lock);
}

static bool window_admits(void) {
    uint64_t now = steady_ms();

    pthread_mutex_lock(&lock);
    if (now - window_start > WINDOW_MS) {
        window_start = now;
        window_lines = 0;
    }
    unsigned number = ++window_lines;
    pthread_mutex_unlock(&lock);
    if (number == LINES_PER_WINDOW + 1)
        line_write(LEVEL_WARNING, "too many messages; only errors are logged for a few seconds");
    return number <= LINES_PER_WINDOW;
}

void log_line(LogLevel level, const char *format, ...) {
    char text[TEXT_SIZE];
    va_list arguments;

    if (level > threshold || (level != LEVEL_ERROR && threshold != LEVEL_DEBUG && !window_admits()))
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_copy_clean(text, sizeof text, text);
    line_write(level, text);
}
