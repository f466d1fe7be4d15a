#include "daemon/cache/address.h"

#include "base/text.h"
#include "proto/bounds.h"
#include "proto/message.h"

static void text_clean(char *text, size_t most) {
    /* An empty one is protobuf-c's own, and read-only. */
    if (*text)
        text_copy_clean(text, most + 1, text);
}

Status key_check_digest(ProtobufCBinaryData digest) {
    if (digest.len != DIGEST_SIZE)
        return error_set(ONCECACHE_E_INVALID, "malformed key: %zu bytes, not %d", digest.len,
                         DIGEST_SIZE);
    return ONCECACHE_OK;
}

Status key_validate(Pb__Key *key) {
    uint8_t digest[DIGEST_SIZE];

    message_drop_unknown(&key->base);
    text_clean(key->name, LABEL_MAX);
    TRY(key_check_digest(key->digest));
    if (key->n_fields == 0)
        return ONCECACHE_OK;
    TRY(key_digest_of(key->fields, key->n_fields, digest));
    if (!bytes_equal(key->digest, bytes_view(digest, sizeof digest)))
        return error_set(ONCECACHE_E_INVALID, "malformed key: it is not the hash of its fields");
    for (size_t i = 0; i < key->n_fields; i++) {
        message_drop_unknown(&key->fields[i]->base);
        text_clean(key->fields[i]->text, DESCRIPTION_MAX);
    }
    return ONCECACHE_OK;
}
