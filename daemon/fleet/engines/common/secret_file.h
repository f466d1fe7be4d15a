/* Buffers for passwords and credentials, which are wiped when they are freed. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

#define SECRET_TEXT_SIZE (256 * KIB)

/* An empty text of SECRET_TEXT_SIZE bytes. */
char *secret_text_new(void);
void secret_text_free(char *text);
DEFINE_CLEANUP(char *, secret_text_free)

/* Fails with ONCECACHE_E_DENIED, and leaves errno at ENOENT if there is no such file. */
Status secret_file_read(const char *path, char **text);
