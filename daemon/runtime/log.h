/* The one logger: a line of clean text on stderr, from any thread. */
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

void log_set_level(LogLevel level);
void log_line(LogLevel level, const char *format, ...) PRINTF_LIKE(2);

#define log_error(...) log_line(LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_line(LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_line(LEVEL_DEBUG, __VA_ARGS__)
