#include "client/cli/job.h"

#include "client/cli/adapters.h"
#include "client/cli/child.h"
#include "client/cli/command.h"
#include "client/cli/launch.h"
#include "proto/text.h"

Status job_begin(oncecache_client *client) {
    uint8_t random[ONCECACHE_ID_SIZE];

    TRY(random_fill(random, sizeof random));
    TRY(variable_set("ONCECACHE_JOB", hex_encode(client->endpoint.job, random, sizeof random)));
    /* Without the adapters the command still runs. */
    if (adapters_announce() < 0)
        say("%s", error_message());
    return ONCECACHE_OK;
}

Status job_pin_daemon(const oncecache_client *client, const Link *link) {
    if (!*client->endpoint.socket)
        TRY(variable_set(FOUND_SOCKET_VARIABLE, link->path));
    return variable_set("ONCECACHE_SOCKET", link->path);
}
