#include "daemon/runtime/log.h"

#include <pthread.h>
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

/*
 * A rate limit, since clients can cause warnings and must not be able to fill the disk with them.
 */
#define WINDOW_MS 10000
#define LINES_PER_WINDOW 200

const char *const log_level_names[LEVEL_COUNT] = {"error", "warning", "info", "debug"};

static _Atomic LogLevel threshold = LEVEL_INFO;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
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

static void line_write(LogLevel level, const char *text) {
    static const char *const priorities[LEVEL_COUNT] = {SD_ERR, SD_WARNING, SD_INFO, SD_DEBUG};

    if (stderr_is_journal())
        fprintf(stderr, "%s%s\n", priorities[level], text);
    else if (level == LEVEL_INFO)
        fprintf(stderr, "oncecached: %s\n", text);
    else
        fprintf(stderr, "oncecached: %s: %s\n", log_level_names[level], text);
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
    char text[4096];
    va_list arguments;

    if (level > threshold || (level != LEVEL_ERROR && threshold != LEVEL_DEBUG && !window_admits()))
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_copy_clean(text, sizeof text, text);
    line_write(level, text);
}
