/* Sending a draft to the daemon. */
#pragma once

#include "client/lib/draft.h"
#include "client/lib/key.h"

/* Runs the key's IR callback if its IRs are kept, and seals the draft. */
Status publish_prepare(const oncecache_key *key, oncecache_draft *draft);

/* OK or EXISTS. Takes `link`, a lease's; if that is NULL or lost, it borrows another. */
Status publish_send(oncecache_client *client, DaemonConn *conn, const oncecache_key *key,
                    oncecache_draft *draft);
