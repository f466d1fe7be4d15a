/*
 * Finds workers that cannot write to the worker log, because their launcher cleared the environment
 * or they lack the preload library, by looking at this process's descendants in /proc.
 *
 * It sees only what runs at that moment. A process that has left the tree, or has overwritten its
 * environment with a title, is passed over.
 */
#pragma once

#include "client/cli/run/workers.h"

void workers_scan(Workers *workers);
