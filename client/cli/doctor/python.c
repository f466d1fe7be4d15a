/* Whether the adapters engage, in the environment of a job. */
#include <stdio.h>

#include "client/cli/doctor/checks.h"
#include "client/common/capture.h"

/* Importing three frameworks from a cold network disk is slow. */
#define CHECK_SECONDS_MAX 300

/* False if the line does not come from oncecache.probe, since frameworks print too. */
static bool line_report(Report *report, const char *line) {
    AUTO(json_decref) json_t *found = json_loads(line, 0, NULL);
    const char *framework = json_string_value(json_object_get(found, "framework"));
    const char *version = json_string_value(json_object_get(found, "version"));
    const char *problem = json_string_value(json_object_get(found, "problem"));
    const char *advice = json_string_value(json_object_get(found, "advice"));

    if (!framework)
        return false;
    if (json_is_true(json_object_get(found, "engaged")))
        report_add(report, (Finding){framework, HEALTH_OK}, "%s compiles through the cache",
                   version ? version : "it");
    else if (!version)
        report_add(report, (Finding){framework, HEALTH_SKIPPED}, "not installed in this Python");
    else
        report_add(report, (Finding){framework, HEALTH_PROBLEM, advice},
                   "%s compiles without the cache: %s", version,
                   problem ? problem : "the adapter does not engage");
    return true;
}

/* MISS if there is no such program. */
static Status python_check_run(Report *report, const char *python) {
    static const char script[] =
        "import runpy, sys; print(sys.executable, sys.version.split()[0], flush=True); "
        "runpy.run_module('oncecache.probe', run_name='__main__')";
    AUTO(capture_end) Capture capture = {0};
    char *command[] = {(char *)python, "-c", (char *)script, NULL};
    char last[ERROR_MESSAGE_SIZE] = "";
    size_t reports = 0;

    TRY(capture_start(&capture, command, CHECK_SECONDS_MAX));
    const char *line = capture_line(&capture);
    if (line && line[0] == '/')
        report_add(report, (Finding){"python", HEALTH_OK}, "%s", line);
    for (; line; line = capture_line(&capture)) {
        if (line_report(report, line))
            reports++;
        else if (*line)
            snprintf(last, sizeof last, "%s", line);
    }
    int exit_status = capture_end(&capture);
    if (exit_status == EXIT_NOT_FOUND && !*last)
        return ONCECACHE_MISS;
    if (exit_status != 0 || reports == 0)
        report_add(report,
                   (Finding){"python", HEALTH_PROBLEM,
                             "The adapters need Python 3.10 or later, started without -I or -E "
                             "and with PYTHONPATH kept."},
                   "%s could not run the check: %s", python, *last ? last : "it printed nothing");
    return ONCECACHE_OK;
}

Status python_check(Report *report, const char *python) {
    Status status = python_check_run(report, python ? python : "python3");

    if (status == ONCECACHE_MISS && !python)
        status = python_check_run(report, "python");
    if (status == ONCECACHE_MISS)
        report_add(report,
                   (Finding){"python", python ? HEALTH_PROBLEM : HEALTH_SKIPPED,
                             "Name your jobs' Python with --python."},
                   "there is no %s", python ? python : "Python on PATH");
    return status;
}
