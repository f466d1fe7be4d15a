/* Whether `run` can intercept the compilers that a job starts. */
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "client/cli/doctor/checks.h"
#include "client/common/autostart.h"
#include "client/common/capture.h"
#include "client/common/preload_variable.h"
#include "client/lib/starter.h"
#include "client/preload/nvrtc_api.h"
#include "client/preload/preload.h"

#define CHECK_SECONDS_MAX 60

/* Libraries look in CUDA_HOME before PATH. */
static Status nvcc_find(char path[PATH_MAX]) {
    const char *home = getenv("CUDA_HOME");

    return text_is_set(home) ? path_format(path, "%s/bin/nvcc", home) : path_format(path, "nvcc");
}

/* With echo in place of the wrapper, an intercepted nvcc prints what the wrapper would be given. */
static Status nvcc_check(Report *report) {
    AUTO(capture_end) Capture capture = {0};
    char nvcc[PATH_MAX], stand_in[] = PROGRAM_VARIABLE "=/bin/echo";
    bool intercepted = false;

    TRY(nvcc_find(nvcc));
    TRY(capture_start(&capture, (char *[]){"env", stand_in, nvcc, "--version", NULL},
                      CHECK_SECONDS_MAX));
    for (const char *line; (line = capture_line(&capture));)
        intercepted |= strstr(line, INTERCEPTED_OPTION) != NULL;
    if (capture_end(&capture) == EXIT_NOT_FOUND)
        report_add(report, (Finding){"nvcc", HEALTH_SKIPPED}, "there is no %s", nvcc);
    else if (intercepted)
        report_add(report, (Finding){"nvcc", HEALTH_OK}, "%s compiles through the cache", nvcc);
    else
        report_add(report,
                   (Finding){"nvcc", HEALTH_WARNING,
                             "If it is a script, let it keep LD_PRELOAD and the ONCECACHE_ "
                             "variables. Or start it as `oncecache cc nvcc`."},
                   "%s is not intercepted, and compiles without the cache", nvcc);
    return ONCECACHE_OK;
}

/* The preload library loads it in the same way, but must stay silent if it cannot. */
static Status nvrtc_check(Report *report) {
    char path[PATH_MAX];

    TRY(installed_path(path, PRELOAD_FOLDER_FROM_BIN "/../" NVRTC_CACHE_NAME));
    if (access(path, F_OK) < 0)
        report_add(report, (Finding){"nvrtc", HEALTH_SKIPPED}, "this build lacks %s", path);
    else if (dlopen(path, RTLD_NOW | RTLD_LOCAL))
        report_add(report, (Finding){"nvrtc", HEALTH_OK}, "its calls go through the cache");
    else
        report_add(report,
                   (Finding){"nvrtc", HEALTH_WARNING,
                             "Install the wheel, which brings its own libraries."},
                   "it compiles without the cache: %s", dlerror());
    return ONCECACHE_OK;
}

Status intercept_check(Report *report) {
    if (!preload_is_wanted()) {
        report_add(report, (Finding){"intercept", HEALTH_WARNING, "Unset " INTERCEPT_VARIABLE "."},
                   INTERCEPT_VARIABLE " is off, so nvcc and NVRTC run without the cache");
        return preload_remove();
    }
    if (preload_add() < 0) {
        report_add(report,
                   (Finding){"intercept", HEALTH_WARNING,
                             "Install oncecache whole, in a folder that has a plain name and is "
                             "not mounted noexec."},
                   "nvcc and NVRTC run without the cache: %s", error_message());
        return ONCECACHE_OK;
    }
    TRY(nvcc_check(report));
    return nvrtc_check(report);
}
