/* The environment through which a job's Python finds the adapters. */
#pragma once

#include "base/error.h"

/* Changes this process's environment, for the children that it starts. */
Status adapters_announce(void);
