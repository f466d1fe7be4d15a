/* Keys as clients send them: anything, until they have been through here. */
#pragma once

#include "proto/digest.h"

/* Cleans the texts in place, and checks that any fields hash to the digest. */
Status key_validate(Pb__Key *key);
