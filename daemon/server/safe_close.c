#include "daemon/server/safe_close.h"

#include <signal.h>
#include <stdbool.h>
#include <sys/time.h>
#include <unistd.h>

#define CLOSE_TIMEOUT_US 500

static void on_alarm(int number) {
    (void)number; /* the signal itself interrupts close() */
}

int safe_close(int fd) {
    static const struct itimerval soon = {{0, CLOSE_TIMEOUT_US}, {0, CLOSE_TIMEOUT_US}}, never;
    static bool installed;

    if (!installed)
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART},
                  NULL);
    installed = true;
    setitimer(ITIMER_REAL, &soon, NULL);
    int result = close(fd);
    setitimer(ITIMER_REAL, &never, NULL);
    return result;
}
