/*
 * NVRTC reaches the world outside only through the functions that it imports from the C library.
 * Each is either known to be harmless, or redirected to a hook (trace.h). An NVRTC that imports or
 * exports any other function is left alone.
 */
#pragma once

#include "base/error.h"
#include "client/preload/nvrtc_api.h"

Status symbols_check(const ElfObject *object);

/* Rewrites the object's global offset table. No other library's calls are affected. */
Status imports_redirect(const ElfObject *object);
