/*
 * Closes a descriptor that a client controls, without blocking. The last close() of a socket waits
 * for as long as its SO_LINGER says, and a client can pass us such a socket, or leave one unread in
 * its connection. A timer signal interrupts that wait.
 */
#pragma once

/* Like close(). Only for the loop thread, which as the main thread gets the signal. */
int safe_close(int fd);
