/*
 * A job that has run before will mostly use the same keys, in the same order. Its foresight brings
 * those in while its workers are still starting, lets them look ahead, and notes what they do use.
 */
#pragma once

#include "daemon/service/request.h"
#include "proto/parts.h"

/* The session's job has hit or published this key. */
void prefetch_record(const Session *session, const Address *address, const char *name, Parts parts);

/* Ends its job's foresight, if this is the session that began it. */
void prefetch_end(const Session *session);

Handler handle_begin, handle_foresee;
