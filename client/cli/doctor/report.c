#include "client/cli/doctor/report.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "client/common/terminal.h"

void report_add(Report *report, Finding finding, const char *format, ...) {
    static const struct {
        const char *word;
        Style style;
    } looks[] = {
        [HEALTH_OK] = {"ok", STYLE_GOOD},
        [HEALTH_SKIPPED] = {"skipped", STYLE_FAINT},
        [HEALTH_WARNING] = {"warning", STYLE_WARNING},
        [HEALTH_PROBLEM] = {"problem", STYLE_BAD},
    };
    char text[2 * ERROR_MESSAGE_SIZE], advice[ERROR_MESSAGE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_copy_clean(text, sizeof text, text);
    text_copy_clean(advice, sizeof advice, finding.advice ? finding.advice : "");
    report->problems += finding.health == HEALTH_PROBLEM;
    if (report->list) {
        json_array_append_new(report->list, json_pack("{ss ss ss ss?}", "check", finding.check,
                                                      "state", looks[finding.health].word, "text",
                                                      text, "advice", *advice ? advice : NULL));
        return;
    }
    styled_print(looks[finding.health].style, "%-8s", looks[finding.health].word);
    printf("%-9s %s\n", finding.check, text);
    if (*advice)
        styled_print(STYLE_BOLD, "%18s%s\n", "", advice);
    fflush(stdout);
}
