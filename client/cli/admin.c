#include "client/cli/admin.h"

#include "client/cli/query.h"

static Status endpoint_try(oncecache_client *client, const Endpoint *endpoint, DaemonConn **conn) {
    return client_map_error(client, daemon_conn_open(endpoint, conn));
}

Status admin_connect(oncecache_client *client) {
    AUTO(daemon_conn_close) DaemonConn *ordinary = NULL;
    AUTO(daemon_conn_close) DaemonConn *admin = NULL;
    Endpoint endpoint = client->endpoint;

    /* The greeting names the admin socket, and everyone may greet in their own namespace. */
    endpoint.space[0] = '\0';
    TRY(endpoint_try(client, &endpoint, &ordinary));
    if (!*ordinary->admin_socket)
        return ONCECACHE_MISS;
    TRY(path_format(endpoint.socket, "%s", ordinary->admin_socket));
    if (endpoint_try(client, &endpoint, &admin) < 0)
        return error_set(ONCECACHE_E_DENIED, "this needs the admin socket: %s", error_message());
    client_disconnect(client);
    return oncecache_client_set_socket(client, endpoint.socket);
}

void admin_widen(oncecache_client *client) {
    /* Anyone else stays on the ordinary socket, where the daemon says what they may do. */
    (void)admin_connect(client);
}

void admin_enter_namespace(oncecache_client *client) {
    if (*client->endpoint.space)
        admin_widen(client);
}

Status admin_survey(oncecache_client *client, Frame *reply) {
    Pb__Survey survey = PB__SURVEY__INIT;

    return query_always(client, REQUEST(SURVEY, survey, &survey), PB__REPLY__BODY_OVERVIEW, reply);
}
