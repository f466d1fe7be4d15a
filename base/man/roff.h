/* Writing a man page from plain text, for both programs. */
#pragma once

#include <stdio.h>

/* The title, NAME and SYNOPSIS, and the heading DESCRIPTION. */
void roff_begin(FILE *out, const char *name, int section, const char *summary, const char *usage);
void roff_section(FILE *out, const char *title);
/* An empty line ends a paragraph, and `words` are bold. */
void roff_text(FILE *out, const char *text);
void roff_item(FILE *out, const char *term, const char *text);
/* Line by line, as it is. */
void roff_verbatim(FILE *out, const char *text);
