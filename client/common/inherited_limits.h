/* The user's own daemon serves later jobs too, so it must not keep the limits of the first. */
#pragma once

/*
 * Lifts this process's resource limits, CPU affinity and priorities as far as it is allowed to, and
 * says on stderr if its priority stays low. For a child that is about to exec.
 */
void inherited_limits_lift(void);
