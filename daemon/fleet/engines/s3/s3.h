/* The engine for S3, and for servers that speak its protocol. */
#pragma once

#include "daemon/fleet/engines/engine.h"

extern const EngineOps s3_ops;
