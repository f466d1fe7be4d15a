/*
 * Signs and verifies messages with the keys of fleet.secret_file. An entry is executable code and
 * the engine is not trusted, so nothing from it is parsed before its MAC is checked. Nothing is
 * encrypted.
 */
#pragma once

#include "proto/digest.h"

#define HMAC_KEYS_MAX 2

/* The first key signs. Either verifies, so that hosts can change to a new secret one by one. */
typedef struct HmacKeys {
    uint8_t keys[HMAC_KEYS_MAX][DIGEST_SIZE];
    size_t count;
} HmacKeys;

Status hmac_keys_read(const char *path, HmacKeys *hmac_keys);
/*
 * Each line that is not blank or a comment is a secret, and its SHA-256 is a key. Changes `text`.
 */
Status hmac_keys_parse(char *text, HmacKeys *hmac_keys);

/* HMAC-SHA-256 with the first key. */
Status hmac_keys_sign(const HmacKeys *hmac_keys, const void *data, size_t size,
                      uint8_t mac[DIGEST_SIZE]);

/* Makes the MAC followed by the packed message. The caller frees `*data`. */
Status hmac_keys_pack_signed(const HmacKeys *hmac_keys, const void *message, uint8_t **data,
                             size_t *size);

/* Checks the MAC, and only then unpacks. `message` is the address of the caller's pointer. */
Status hmac_keys_unpack_verified(const HmacKeys *hmac_keys, const ProtobufCMessageDescriptor *type,
                                 const uint8_t *data, size_t size, void *message);
