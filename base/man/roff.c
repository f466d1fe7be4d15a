#include "base/man/roff.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

/* Escapes what roff would take for a request, or set as typography that cannot be pasted. */
static void text_print(FILE *out, const char *text, bool verbatim) {
    bool bold = false;

    for (const char *c = text; *c; c++) {
        if (*c == '.' && (c == text || c[-1] == '\n'))
            fputs("\\&", out);
        if (*c == '`' && !verbatim)
            fputs((bold = !bold) ? "\\fB" : "\\fR", out);
        else if (*c == '\n' && c > text && c[-1] == '\n' && !verbatim)
            fputs(".PP\n", out);
        else if (*c == '-' || *c == '\\' || *c == '\'' || *c == '~')
            fputs(*c == '-' ? "\\-" : *c == '\\' ? "\\e" : *c == '~' ? "\\(ti" : "\\(aq", out);
        else
            fputc(*c, out);
    }
    if (!*text || text[strlen(text) - 1] != '\n')
        fputc('\n', out);
}

void roff_section(FILE *out, const char *title) {
    fprintf(out, ".SH %s\n", title);
}

void roff_begin(FILE *out, const char *name, int section, const char *summary, const char *usage) {
    fputs(".TH ", out);
    for (const char *c = name; *c; c++)
        fputc(toupper((unsigned char)*c), out);
    /* Without hyphenation, which would break commands and paths. */
    fprintf(out, " %d " BUILD_DATE " \"oncecache " ONCECACHE_VERSION "\"\n.nh\n.ad l\n", section);
    fprintf(out, ".SH NAME\n%s \\- %c", name, tolower((unsigned char)summary[0]));
    text_print(out, summary + 1, false);
    roff_section(out, "SYNOPSIS");
    text_print(out, usage, true);
    roff_section(out, "DESCRIPTION");
}

void roff_text(FILE *out, const char *text) {
    text_print(out, text, false);
}

void roff_item(FILE *out, const char *term, const char *text) {
    fputs(".TP\n.B ", out);
    text_print(out, term, true);
    text_print(out, text, false);
}

void roff_verbatim(FILE *out, const char *text) {
    fputs(".nf\n", out);
    text_print(out, text, true);
    fputs(".fi\n", out);
}
