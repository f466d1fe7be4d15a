/* Looks inside a compressed HIP bundle, which the library can only measure and hash. */
#pragma once

#include "client/lib/fatbin/fatbin.h"

/* `*architectures` is for free(). */
Status compressed_architectures(ByteSpan unit, char **architectures);
