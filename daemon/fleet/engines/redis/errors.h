/* Turns a reply that was not the expected one into an error that says what to do. */
#pragma once

#include "daemon/fleet/engines/redis/reader.h"

Status redis_reply_error(const char *server, const char *command, const Reply *reply);
