/* What a response that is no success means, and what to do about it. */
#pragma once

#include "daemon/fleet/engines/s3/response.h"

/* The same request may work in a moment. */
bool refusal_is_passing(const Response *response);
/* The same request may work with newer credentials. */
bool refusal_blames_credentials(const Response *response);

/* Always an error. */
Status s3_refusal(const char *server, const char *method, const Response *response);
