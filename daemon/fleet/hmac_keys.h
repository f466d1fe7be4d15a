/* The keys of fleet.secret_file, and sealing with them. An entry is code, and an engine is not
 * trusted. */
#pragma once

#include "proto/digest.h"

#define HMAC_KEYS_MAX 2

/* The first seals. Either opens, so that hosts can change over one by one. */
typedef struct HmacKeys {
    uint8_t keys[HMAC_KEYS_MAX][DIGEST_SIZE];
    size_t count;
} HmacKeys;

Status hmac_keys_read(const char *path, HmacKeys *hmac_keys);
Status hmac_keys_parse(char *text, HmacKeys *hmac_keys);

/* HMAC-SHA-256 with the first key. */
Status hmac_keys_sign(const HmacKeys *hmac_keys, const void *data, size_t size,
                      uint8_t mac[DIGEST_SIZE]);

/* Packs the message behind its MAC. `*data` is for free(). */
Status hmac_keys_pack_signed(const HmacKeys *hmac_keys, const void *message, uint8_t **data,
                             size_t *size);

/* Unpacks nothing that fails the MAC. `message` points to the caller's pointer. */
Status hmac_keys_unpack_verified(const HmacKeys *hmac_keys, const ProtobufCMessageDescriptor *type,
                                 const uint8_t *data, size_t size, void *message);
