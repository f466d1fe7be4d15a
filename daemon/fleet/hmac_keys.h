/* The keys of fleet.secret_file, and sealing with them. An entry is code, and an engine is not
 * trusted. */
#pragma once

#include "proto/digest.h"

#define SECRETS_MAX 2

/* The first seals. Either opens, so that hosts can change over one by one. */
typedef struct Secrets {
    uint8_t keys[SECRETS_MAX][DIGEST_SIZE];
    size_t count;
} Secrets;

Status secrets_read(const char *path, Secrets *secrets);
Status secrets_parse(char *text, Secrets *secrets);

/* HMAC-SHA-256 with the first key. */
Status secrets_sign(const Secrets *secrets, const void *data, size_t size,
                    uint8_t mac[DIGEST_SIZE]);

/* Packs the message behind its MAC. `*data` is for free(). */
Status secrets_seal(const Secrets *secrets, const void *message, uint8_t **data, size_t *size);

/* Unpacks nothing that fails the MAC. `message` points to the caller's pointer. */
Status secrets_open(const Secrets *secrets, const ProtobufCMessageDescriptor *type,
                    const uint8_t *data, size_t size, void *message);
