/* What the server calls: it takes requests to their handlers, and keeps time for all of them. */
#pragma once

#include "daemon/service/session.h"

Status service_open(Service *service, uv_loop_t *loop, const Settings *settings);

/* After the settings have changed. */
void service_configure(Service *service, const HmacKeys *secrets);

/* From here on nothing is sent. Call it before closing the connections. */
void service_stop(Service *service);

/* Runs the loop until all is on disk. Needs every connection closed. */
void service_close(Service *service);

/* Any bytes from a holder renew its lease, so a long publish needs no renewals. */
void session_touch(Session *session);

/* Takes the frame. False if the conversation cannot go on. */
bool service_handle(Session *session, Frame *frame);

void service_disconnect(Session *session);
