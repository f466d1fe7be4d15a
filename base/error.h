/*
 * The one way to fail: return a negative Status, and leave the cause in words in a
 * buffer of the calling thread.
 */
#pragma once

#include <errno.h>

#include "base/macros.h"
#include "base/status.h"

#define ERROR_MESSAGE_SIZE 1024

/* An error on its way to another thread, or kept for later. */
typedef struct Failure {
    Status status;
    char message[ERROR_MESSAGE_SIZE];
} Failure;

/* The arguments may include error_message(). A nonzero `number` appends its strerror(). */
void error_format(int number, const char *format, ...) PRINTF_LIKE(2);
const char *error_message(void);

/* Macros, so that compilers and analysers see the status. */
#define error_set(status, ...) (error_format(0, __VA_ARGS__), (Status)(status))
#define error_from_errno(...) (error_format(errno, __VA_ARGS__), ONCECACHE_E_SYSTEM)
#define error_no_memory() error_set(ONCECACHE_E_SYSTEM, "out of memory")

/* Returns from the calling function if `step` fails. */
#define TRY(step)                                                                                  \
    do {                                                                                           \
        Status tried = (step);                                                                     \
        if (tried < 0)                                                                             \
            return tried;                                                                          \
    } while (0)

/* Save and restore this thread's error message. Each returns the status. */
Status failure_keep(Failure *failure, Status status);
Status failure_raise(const Failure *failure);
