/* SHA-256, and the formula that makes a key from its fields. */
#pragma once

#include <openssl/sha.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "entry.pb-c.h"
#include "proto/bounds.h"

#define DIGEST_SIZE ONCECACHE_KEY_SIZE
#define DIGEST_HEX_SIZE (2 * DIGEST_SIZE + 1)

typedef SHA256_CTX Hasher;

Status hasher_new(Hasher **hasher);
Status hasher_add(Hasher *hasher, const void *data, size_t size);
Status hasher_finish(Hasher *hasher, uint8_t digest[DIGEST_SIZE]);
void hasher_free(Hasher *hasher);
DEFINE_CLEANUP(Hasher *, hasher_free)

Status digest_of(const void *data, size_t size, uint8_t digest[DIGEST_SIZE]);

/* Checks the fields, which must be sorted by name, and hashes them. */
Status key_digest_of(Pb__Field *const *fields, size_t count, uint8_t digest[DIGEST_SIZE]);

/* The field's display text, or an empty string. */
const char *key_field_text(const Pb__Key *key, const char *field);

/* The first word of the text of `compiler`, by which counters are grouped. May be empty. */
void key_compiler_name(const Pb__Key *key, char name[WORD_MAX + 1]);

/*
 * Adapters keep auxiliary entries too, such as autotuning results, under names that start with a
 * dot. Those are not the result of a compile, so the counters leave them out.
 */
static inline bool name_is_bookkeeping(const char *name) {
    return name[0] == '.';
}

/* With two dots, an auxiliary entry is about this host, and stays out of the fleet. */
static inline bool name_is_local(const char *name) {
    return name[0] == '.' && name[1] == '.';
}

/* An entry name made from a file's name, without leading dots, which would make it auxiliary. */
const char *name_from_path(const char *path);
