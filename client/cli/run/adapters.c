#include "client/cli/run/adapters.h"

#include <stdio.h>

#include "base/text.h"
#include "client/common/autostart.h"
#include "client/common/child.h"

/* Last, and without a sitecustomize of ours, so that all of the user's own come first. */
static Status python_path_extend(void) {
    AUTO(free) char *joined = NULL;
    const char *own = getenv("PYTHONPATH");
    char ours[PATH_MAX];

    TRY(installed_path(ours, PYTHON_FOLDER_FROM_BIN));
    if (!text_is_set(own))
        return variable_set("PYTHONPATH", ours);
    if (asprintf(&joined, "%s:%s", own, ours) < 0) {
        joined = NULL;
        return error_no_memory();
    }
    return variable_set("PYTHONPATH", joined);
}

/* Inductor's C++ builds go through `oncecache cc`. */
static Status program_announce(void) {
    char program[PATH_MAX];

    TRY(installed_path(program, "oncecache"));
    return variable_set("ONCECACHE_PROGRAM", program);
}

Status adapters_announce(void) {
    TRY(python_path_extend());
    return program_announce();
}
