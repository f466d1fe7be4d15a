/* Asks a Python, in the environment of a job, whether the adapters engage there. */
#pragma once

#include "client/cli/doctor/report.h"

/* With a NULL `python`, the first on PATH. */
Status python_check(Report *report, const char *python);
