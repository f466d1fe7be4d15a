/* The door: who a new client is, and whether its uid has room for another connection. */
#pragma once

#include "daemon/service/service.h"

/* Gives the peer and its place in a quota, both for session_new(). A refused client is told why. */
Status client_admit(Service *service, int fd, bool is_admin_socket, Peer *peer, Quota **quota);
