/* Moving to the daemon's admin socket, where that is what a command needs. */
#pragma once

#include "client/lib/client.h"

/* Points the client at the admin socket. MISS, with the client as it was, if there is none. */
Status admin_connect(oncecache_client *client);

/* Does so for a namespace that the client has chosen, if the caller is an administrator. */
void admin_enter_namespace(oncecache_client *client);

/* Does so if the caller is an administrator, who then sees every namespace. */
void admin_widen(oncecache_client *client);

/* Fills `reply` with an Overview. */
Status admin_survey(oncecache_client *client, Frame *reply);
