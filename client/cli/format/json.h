/* JSON for --json, built with jansson. Fields may be added; none may go or change its meaning. */
#pragma once

#include <jansson.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "proto/parts.h"
#include "wire.pb-c.h"

DEFINE_CLEANUP(json_t *, json_decref)

json_t *json_from_count(uint64_t count);
/* In hex; null if it is empty. */
json_t *json_from_digest(ProtobufCBinaryData bytes);
json_t *json_from_parts(Parts parts);
json_t *json_from_fields(const Pb__Key *key);

/* Takes both objects. */
json_t *json_merged(json_t *object, json_t *more);

/* What `ls` shows of an entry. NULL if memory ran out. */
json_t *json_from_listed(const Pb__Listed *listed);

/* To standard output, indented and with a newline. Takes `value`. */
Status json_print_whole(json_t *value);
