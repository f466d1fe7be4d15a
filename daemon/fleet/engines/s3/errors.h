/* What a response that is no success means, and what to do about it. */
#pragma once

#include "daemon/fleet/engines/s3/response.h"

/* The same request may work in a moment. */
bool response_is_transient(const Response *response);
/* The same request may work with newer credentials. */
bool response_blames_credentials(const Response *response);

/* Always an error. */
Status response_error(const char *server, const char *method, const Response *response);
