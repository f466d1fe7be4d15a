#include "client/common/terminal.h"

#include <ctype.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "proto/bounds.h"

#define ERASE_LINE "\r\033[K"
#define PROGRESS_AFTER_MS 300
#define PROGRESS_EVERY_MS 100
#define BAR_WIDTH 20

static bool is_capable_terminal(int fd) {
    const char *kind = getenv("TERM");
    return isatty(fd) && !(kind && strcmp(kind, "dumb") == 0);
}

bool colour_is_wanted(void) {
    return !text_is_set(getenv("NO_COLOR")) && is_capable_terminal(STDOUT_FILENO);
}

void styled_print(Style style, const char *format, ...) {
    static const char *const codes[] = {
        [STYLE_BOLD] = "1",     [STYLE_FAINT] = "2", [STYLE_GOOD] = "32",
        [STYLE_WARNING] = "33", [STYLE_BAD] = "31",
    };
    bool coloured = colour_is_wanted();
    va_list arguments;

    if (coloured)
        printf("\033[%sm", codes[style]);
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    if (coloured)
        fputs("\033[m", stdout);
}

static uint64_t progress_due;
static bool progress_is_shown;

/* A line that wrapped could not be erased. */
static int line_width(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col - 1 : 79;
}

void progress_show(const char *doing, uint64_t done, uint64_t total, const char *detail_format,
                   ...) {
    char bar[BAR_WIDTH + 16] = "", detail[128], line[256];
    uint64_t now = steady_ms();
    va_list arguments;

    if (progress_due == 0)
        progress_due = is_capable_terminal(STDERR_FILENO) ? now + PROGRESS_AFTER_MS : UINT64_MAX;
    if (now < progress_due)
        return;
    progress_due = now + PROGRESS_EVERY_MS;
    if (total > 0) {
        int percent = (int)(100 * (double)MIN(done, total) / (double)total);
        int filled = percent * BAR_WIDTH / 100;
        snprintf(bar, sizeof bar, " [%.*s%*s] %3d%%", filled, "####################",
                 BAR_WIDTH - filled, "", percent);
    }
    va_start(arguments, detail_format);
    vsnprintf(detail, sizeof detail, detail_format, arguments);
    va_end(arguments);
    snprintf(line, sizeof line, "%s%s  %s", doing, bar, detail);
    fflush(stdout);
    fprintf(stderr, ERASE_LINE "%.*s", line_width(), line);
    progress_is_shown = true;
}

void progress_wait(const char *doing) {
    if (is_capable_terminal(STDERR_FILENO))
        progress_due = 1;
    progress_show(doing, 0, 0, "...");
}

void progress_erase(void) {
    if (progress_is_shown)
        fputs(ERASE_LINE, stderr);
    progress_is_shown = false;
}

void say(const char *format, ...) {
    char text[REMARK_MAX + PATH_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_copy_clean(text, sizeof text, text);
    progress_erase();
    fprintf(stderr, "oncecache: %s\n", text);
}

Status confirm(const char *action_format, ...) {
    char action[256], answer[64] = "";
    va_list arguments;

    va_start(arguments, action_format);
    vsnprintf(action, sizeof action, action_format, arguments);
    va_end(arguments);
    if (!isatty(STDIN_FILENO) || !isatty(STDERR_FILENO))
        return error_set(ONCECACHE_E_INVALID, "this would %s; add --yes to do it", action);
    progress_erase();
    fprintf(stderr, "%c%s? [y/N] ", toupper((unsigned char)action[0]), action + 1);
    if (!fgets(answer, sizeof answer, stdin))
        fputc('\n', stderr);

    char *word = answer + strspn(answer, " \t");
    word[strcspn(word, " \t\r\n")] = '\0';
    return strcasecmp(word, "y") == 0 || strcasecmp(word, "yes") == 0 ? ONCECACHE_OK
                                                                      : STATUS_DECLINED;
}
