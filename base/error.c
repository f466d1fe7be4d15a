#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

static _Thread_local char message[ERROR_MESSAGE_SIZE];

void error_format(int number, const char *format, ...) {
    int saved_errno = errno;
    char text[ERROR_MESSAGE_SIZE], cause[128];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (number != 0) {
        size_t used = MIN(strlen(text), sizeof text - sizeof cause - 2);
        snprintf(text + used, sizeof text - used, ": %s", strerror_r(number, cause, sizeof cause));
    }
    /* Messages quote names that came from outside. */
    text_copy_clean(message, sizeof message, text);
    errno = saved_errno;
}

const char *error_message(void) {
    return message;
}

Status failure_keep(Failure *failure, Status status) {
    failure->status = status;
    if (status < 0)
        memcpy(failure->message, message, sizeof message);
    return status;
}

Status failure_raise(const Failure *failure) {
    if (failure->status < 0)
        memcpy(message, failure->message, sizeof message);
    return failure->status;
}
