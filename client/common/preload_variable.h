/* Adds the preload library (client/preload/preload.h) to LD_PRELOAD, and takes it out again. */
#pragma once

#include "base/files.h"

/* Whether the user has left interception on. */
bool preload_is_wanted(void);

/* Its name for LD_PRELOAD. It is loaded here first, as every process would print a failure. */
Status preload_find(char path[PATH_MAX]);

/* Puts it after the user's own libraries. Fails, and adds nothing, if ld.so could not load it. */
Status preload_add(void);

/* Removes it, whichever installation it is from, and leaves the user's own libraries. */
Status preload_remove(void);
