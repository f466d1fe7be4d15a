/* Output for people: messages, colour, progress bars and questions. */
#pragma once

#include "base/error.h"

typedef enum Style {
    STYLE_BOLD,
    STYLE_FAINT,
    STYLE_GOOD,
    STYLE_WARNING,
    STYLE_BAD,
} Style;

/* Of standard output. NO_COLOR and TERM=dumb turn it off. */
bool colour_is_wanted(void);

/* printf() in that style, or plainly where colour is not wanted. */
void styled_print(Style style, const char *format, ...) PRINTF_LIKE(2);

/*
 * A bar on stderr, if that is a terminal and the work has taken a while. With a `total` of 0 there
 * are only the words. Erase it before printing anything else; say() does.
 */
void progress_show(const char *doing, uint64_t done, uint64_t total, const char *detail_format, ...)
    PRINTF_LIKE(4);
/* For one long request, of which nothing is known until it ends. */
void progress_wait(const char *doing);
void progress_erase(void);

/* Asks "<Deed>? [y/N]". OK for yes and DECLINED for no; with nobody to ask, an error that names
 * --yes. */
Status confirm(const char *action_format, ...) PRINTF_LIKE(1);

/* One line for the user, on stderr. */
void say(const char *format, ...) PRINTF_LIKE(1);
