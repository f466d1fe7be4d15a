/*
 * Replaces the memfds of an open Publish with the daemon's own copies.
 *
 * Pages count against the memory limit of whoever first wrote them, for as long as anyone keeps
 * them. If the daemon kept a publisher's memfds, the kernel would kill that job for them. The copy
 * is made while another thread hashes the same bytes, which hides most of its time.
 *
 * A copy of what the daemon's own cgroup published would count against the same limits. Such a
 * memfd stands in for its copy, if there is room for one.
 */
#pragma once

#include "daemon/runtime/task.h"
#include "daemon/service/session.h"

typedef struct PublishCopy {
    Task task;
    Session *session;
    uint64_t size;
    Payload *required, *attached; /* NULL unless copied */
} PublishCopy;

/* False if there is nothing to copy, or no room for it. Otherwise `done` is called with `task`. */
bool publish_copy_start(PublishCopy *copy, Session *session, TaskDone *done);

/*
 * Puts whatever was copied in place. Call it once the task has ended or was not started, and no
 * other thread reads the request.
 */
void publish_copy_finish(PublishCopy *copy);

/* Reading a hole allocates it, so a sparse memfd could cost the daemon gigabytes. */
Status payload_check_dense(const Payload *payload);
