/*
 * The one logger: a line of clean text on stderr, from any thread.
 *
 * stderr may be a full pipe or a file on a slow disk. So once log_start() has been called, lines go
 * into a buffer, which a thread writes out. Lines that do not fit there are dropped, and counted.
 */
#pragma once

#include "base/macros.h"

typedef enum LogLevel {
    LEVEL_ERROR,
    LEVEL_WARNING,
    LEVEL_INFO,
    LEVEL_DEBUG,
    LEVEL_COUNT,
} LogLevel;

extern const char *const log_level_names[LEVEL_COUNT];

/* Until this is called, or if it cannot start its thread, each caller writes its own lines. */
void log_start(void);
/* Waits up to a second for the lines so far to be written. Call it before the process ends. */
void log_flush(void);

void log_set_level(LogLevel level);
void log_line(LogLevel level, const char *format, ...) PRINTF_LIKE(2);

#define log_error(...) log_line(LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_line(LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_line(LEVEL_DEBUG, __VA_ARGS__)
