/*
 * OpenSSL 3 deprecates SHA256_Init() for EVP_DigestInit(). But that needs all of libcrypto, whereas
 * these functions stand alone, so a library can link them statically (cmake/Sha256.cmake).
 */
#define OPENSSL_API_COMPAT 0x10100000L

#include "proto/digest.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/text.h"

#define KEY_FORMAT_LABEL "oncecache key v1"

static Status openssl_check(int result) {
    return result == 1 ? ONCECACHE_OK : error_set(ONCECACHE_E_SYSTEM, "OpenSSL's SHA-256 failed");
}

Status hasher_new(Hasher **out) {
    AUTO(hasher_free) Hasher *hasher = malloc(sizeof *hasher);

    if (!hasher)
        return error_no_memory();
    TRY(openssl_check(SHA256_Init(hasher)));
    *out = take(hasher);
    return ONCECACHE_OK;
}

Status hasher_add(Hasher *hasher, const void *data, size_t size) {
    return openssl_check(SHA256_Update(hasher, data, size));
}

Status hasher_finish(Hasher *hasher, uint8_t digest[DIGEST_SIZE]) {
    return openssl_check(SHA256_Final(digest, hasher));
}

void hasher_free(Hasher *hasher) {
    free(hasher);
}

Status digest_of(const void *data, size_t size, uint8_t digest[DIGEST_SIZE]) {
    Hasher hasher;

    TRY(openssl_check(SHA256_Init(&hasher)));
    TRY(hasher_add(&hasher, data, size));
    return hasher_finish(&hasher, digest);
}

/* The length keeps ("ab", "c") apart from ("a", "bc"). */
static Status hasher_add_sized(Hasher *hasher, const void *data, size_t size) {
    uint32_t length = htobe32((uint32_t)size);

    TRY(hasher_add(hasher, &length, sizeof length));
    return hasher_add(hasher, data, size);
}

static Status field_require(Pb__Field *const *fields, size_t count, const char *name) {
    static const char empty[] = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
    char hex[DIGEST_HEX_SIZE];

    for (size_t i = 0; i < count; i++) {
        if (strcmp(fields[i]->name, name) != 0)
            continue;
        if (strcmp(hex_encode(hex, fields[i]->sha256.data, DIGEST_SIZE), empty) == 0)
            return error_set(ONCECACHE_E_INVALID, "the key's field '%s' is empty", name);
        return ONCECACHE_OK;
    }
    return error_set(ONCECACHE_E_INVALID, "the key lacks the field '%s'", name);
}

static Status fields_check(Pb__Field *const *fields, size_t count) {
    if (count > FIELDS_MAX)
        return error_set(ONCECACHE_E_LIMIT, "a key may have at most %d fields", FIELDS_MAX);
    for (size_t i = 0; i < count; i++) {
        if (!text_is_word(fields[i]->name) || fields[i]->sha256.len != DIGEST_SIZE)
            return error_set(ONCECACHE_E_INVALID, "malformed key field '%s'", fields[i]->name);
        if (i > 0 && strcmp(fields[i - 1]->name, fields[i]->name) >= 0)
            return error_set(ONCECACHE_E_INVALID, "key field '%s' is repeated or out of order",
                             fields[i]->name);
    }
    TRY(field_require(fields, count, "unit"));
    TRY(field_require(fields, count, "compiler"));
    return field_require(fields, count, "target");
}

Status key_digest_of(Pb__Field *const *fields, size_t count, uint8_t digest[DIGEST_SIZE]) {
    AUTO(hasher_free) Hasher *hasher = NULL;

    TRY(fields_check(fields, count));
    TRY(hasher_new(&hasher));
    TRY(hasher_add_sized(hasher, KEY_FORMAT_LABEL, strlen(KEY_FORMAT_LABEL)));
    for (size_t i = 0; i < count; i++) {
        TRY(hasher_add_sized(hasher, fields[i]->name, strlen(fields[i]->name)));
        TRY(hasher_add_sized(hasher, fields[i]->sha256.data, DIGEST_SIZE));
    }
    return hasher_finish(hasher, digest);
}

const char *key_field_text(const Pb__Key *key, const char *field) {
    for (size_t i = 0; i < key->n_fields; i++)
        if (strcmp(key->fields[i]->name, field) == 0)
            return key->fields[i]->text;
    return "";
}

void key_compiler_name(const Pb__Key *key, char name[WORD_MAX + 1]) {
    const char *text = key_field_text(key, "compiler");
    size_t length = MIN(strcspn(text, " ,:;("), WORD_MAX);

    memcpy(name, text, length);
    name[length] = '\0';
}

const char *name_from_path(const char *path) {
    const char *name = path_name(path);
    return name + strspn(name, ".");
}
