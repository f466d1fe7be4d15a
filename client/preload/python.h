/* What the preload library's two files for Python share. */
#pragma once

#include <stdbool.h>

/* Whether the environment asks for the adapters, and leaves this library on. */
bool adapters_are_wanted(void);

/* For a dlsym() of a name that starts with "PyInit_". */
void python_import_notice(void *handle, const char *name);
