/*
 * Closing what a client had a hand in. The last close() of a socket waits for as long as its
 * SO_LINGER says, and a client can pass us such a socket, or leave one unread in its connection.
 */
#pragma once

/* Like close(), but it does not wait. For the loop thread, which is the main one. */
int safe_close(int fd);
