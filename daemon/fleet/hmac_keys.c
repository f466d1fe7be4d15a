#include "daemon/fleet/hmac_keys.h"

#include <assert.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <sys/stat.h>

#include "base/text.h"
#include "daemon/runtime/log.h"
#include "proto/message.h"

#define FILE_SIZE_MAX 4096
#define SECRET_SIZE_MIN 32
#define BOM "\xef\xbb\xbf"
#define ADVICE "; `openssl rand -hex 32` makes one"

Status hmac_keys_parse(char *text, HmacKeys *hmac_keys) {
    *hmac_keys = (HmacKeys){.count = 0};
    text += strncmp(text, BOM, strlen(BOM)) == 0 ? strlen(BOM) : 0;
    for (char *line; (line = strsep(&text, "\r\n"));) {
        line += strspn(line, " \t");
        size_t size = strlen(line);
        while (size > 0 && (line[size - 1] == ' ' || line[size - 1] == '\t'))
            line[--size] = '\0';
        if (size == 0 || line[0] == '#')
            continue;
        if (size < SECRET_SIZE_MIN || !text_is_clean(line) || strchr(line, ' '))
            return error_set(ONCECACHE_E_INVALID,
                             "a secret is a line of at least %d characters, without spaces" ADVICE,
                             SECRET_SIZE_MIN);
        if (hmac_keys->count == HMAC_KEYS_MAX)
            return error_set(ONCECACHE_E_INVALID, "there may be at most %d secrets", HMAC_KEYS_MAX);
        TRY(digest_of(line, size, hmac_keys->keys[hmac_keys->count++]));
    }
    return hmac_keys->count > 0 ? ONCECACHE_OK
                                : error_set(ONCECACHE_E_INVALID, "there is no secret in it" ADVICE);
}

Status hmac_keys_read(const char *path, HmacKeys *hmac_keys) {
    AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    char text[FILE_SIZE_MAX + 2] = "";
    struct stat file;
    ssize_t size;

    if (fd < 0 || fstat(fd, &file) < 0 || (size = read(fd, text, FILE_SIZE_MAX + 1)) < 0) {
        error_format(errno, "fleet.secret_file: cannot read %s", path);
        return ONCECACHE_E_INVALID;
    }
    if (file.st_mode & S_IROTH)
        log_warning("anyone can read %s, and so forge entries for the whole fleet", path);

    Status status = size > FILE_SIZE_MAX || strlen(text) != (size_t)size
                        ? error_set(ONCECACHE_E_INVALID, "it is not a short file of text" ADVICE)
                        : hmac_keys_parse(text, hmac_keys);
    OPENSSL_cleanse(text, sizeof text);
    return status < 0 ? error_set(status, "fleet.secret_file: %s: %s", path, error_message())
                      : status;
}

static Status key_sign(const uint8_t key[DIGEST_SIZE], const void *data, size_t size,
                       uint8_t mac[DIGEST_SIZE]) {
    if (!HMAC(EVP_sha256(), key, DIGEST_SIZE, data, size, mac, NULL))
        return error_set(ONCECACHE_E_SYSTEM, "cannot compute an HMAC");
    return ONCECACHE_OK;
}

Status hmac_keys_sign(const HmacKeys *hmac_keys, const void *data, size_t size,
                      uint8_t mac[DIGEST_SIZE]) {
    assert(hmac_keys->count > 0);
    return key_sign(hmac_keys->keys[0], data, size, mac);
}

Status hmac_keys_pack_signed(const HmacKeys *hmac_keys, const void *message, uint8_t **data,
                             size_t *size) {
    TRY(message_pack(message, DIGEST_SIZE, data, size));
    return hmac_keys_sign(hmac_keys, *data + DIGEST_SIZE, *size - DIGEST_SIZE, *data);
}

Status hmac_keys_unpack_verified(const HmacKeys *hmac_keys, const ProtobufCMessageDescriptor *type,
                                 const uint8_t *data, size_t size, void *message) {
    uint8_t mac[DIGEST_SIZE];

    for (size_t i = 0; data && size >= DIGEST_SIZE && i < hmac_keys->count; i++) {
        TRY(key_sign(hmac_keys->keys[i], data + DIGEST_SIZE, size - DIGEST_SIZE, mac));
        if (CRYPTO_memcmp(mac, data, DIGEST_SIZE) == 0)
            return message_unpack(type, data + DIGEST_SIZE, size - DIGEST_SIZE, message);
    }
    return error_set(ONCECACHE_E_DENIED, "it is not signed with a secret of this host's");
}
