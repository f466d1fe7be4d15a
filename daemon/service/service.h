/*
 * The service as the server sees it: it makes a session for each connection, takes each request to
 * its handler, and runs the timer that all open requests and leases share.
 */
#pragma once

#include "daemon/service/service_state.h"
#include "daemon/service/session.h"
#include "proto/frame.h"

Status service_open(Service *service, uv_loop_t *loop, const Settings *settings);

/* Call it after the settings have changed. */
void service_configure(Service *service, const HmacKeys *secrets);

/*
 * Runs the loop, and so serves clients, until the disk and the fleet have what was queued for them.
 * The next daemon cannot open the store before that, and clients would have nobody to answer them.
 */
void service_drain(Service *service);

/* From here on nothing is sent. Call it before closing the connections. */
void service_stop(Service *service);

/* Runs the loop until everything is on disk. Every connection must have been closed. */
void service_close(Service *service);

/* Takes the peer's groups, and the connection that was counted in `quota`. */
Session *service_connect(Service *service, Transport *transport, Peer peer, Quota *quota);

/* Takes the frame. The session must have no open request. False if the connection must close. */
bool service_handle(Session *session, Frame *frame);

/* The client has gone. The session ends once the work that is in flight for it has. */
void service_disconnect(Session *session);
