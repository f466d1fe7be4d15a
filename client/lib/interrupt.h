/* Lets a program end a call that waits for the daemon, as Python must on Ctrl-C. */
#pragma once

#include "base/error.h"

/* A call that blocks asks this often whether it should go on. */
#define INTERRUPT_INTERVAL_MS 100

/* E_INTERRUPTED if this is the main thread, and the program's callback says to stop. */
Status interrupt_check(void);
