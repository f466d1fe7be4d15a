#include "daemon/fleet/engines/common/url.h"

#include <stdio.h>
#include <string.h>

bool url_has_scheme(const char *text, const char *scheme) {
    size_t length = strlen(scheme);
    return strncasecmp(text, scheme, length) == 0 && strncmp(text + length, "://", 3) == 0;
}

bool decimal_parse(const char *text, size_t length, uint64_t *number) {
    *number = 0;
    for (size_t i = 0; i < length; i++) {
        if (text[i] < '0' || text[i] > '9' || *number >= UINT64_MAX / 10)
            return false;
        *number = *number * 10 + (uint64_t)(text[i] - '0');
    }
    return length > 0;
}

static bool piece_copy(char *out, size_t capacity, const char *text, size_t length) {
    if (length >= capacity)
        return false;
    memcpy(out, text, length);
    out[length] = '\0';
    return true;
}

static size_t host_length(const char *text) {
    if (text[0] != '[')
        return strspn(text, ALPHANUMERICS "-._");
    size_t inside = strspn(text + 1, DECIMALS "abcdefABCDEF:.");
    return inside > 0 && text[inside + 1] == ']' ? inside + 2 : 0;
}

static Status host_and_path_parse(Url *url, const char *text, const char *setting) {
    size_t length = host_length(text);
    uint64_t port = 0;

    if (length == 0 || !strchr(":/", text[length]) ||
        !piece_copy(url->host, sizeof url->host, text, length))
        return error_set(ONCECACHE_E_INVALID,
                         "%s has no valid name after '://'; an IPv6 address goes in brackets",
                         setting);
    text += length;
    if (*text == ':') {
        length = strcspn(++text, "/");
        if (!decimal_parse(text, length, &port) || port == 0 || port > UINT16_MAX)
            return error_set(ONCECACHE_E_INVALID,
                             "the port in %s is not a number from 1 to 65535; an IPv6 address "
                             "goes in brackets",
                             setting);
        text += length;
    }
    url->port = (unsigned)port;

    text += strspn(text, "/");
    for (length = strlen(text); length > 0 && text[length - 1] == '/';)
        length--;
    if (!piece_copy(url->path, sizeof url->path, text, length))
        return error_set(ONCECACHE_E_INVALID, "%s is too long", setting);
    return ONCECACHE_OK;
}

Status url_parse(Url *url, const char *text, const char *setting, const char *secret_setting) {
    const char *rest = strstr(text, "://");

    *url = (Url){0};
    if (!rest)
        return error_set(ONCECACHE_E_INVALID, "%s is not a URL", setting);
    rest += 3;

    /* Take the last '@' anywhere, because a pasted password may hold '/' and '@' unescaped. */
    const char *at = strrchr(rest, '@');
    if ((at && memchr(rest, ':', (size_t)(at - rest))) || strcasestr(rest, "password="))
        return error_set(ONCECACHE_E_INVALID,
                         "%s holds a password, which every user of this host could read; put it "
                         "in a file, and name that in %s",
                         setting, secret_setting);
    if (strpbrk(rest, "?#"))
        return error_set(ONCECACHE_E_INVALID, "%s takes no options after '?' or '#'", setting);
    if (at && !piece_copy(url->user, sizeof url->user, rest, (size_t)(at - rest)))
        return error_set(ONCECACHE_E_INVALID, "the user in %s is too long", setting);
    return host_and_path_parse(url, at ? at + 1 : rest, setting);
}

void url_encode(char *out, const char *text, const char *kept) {
    for (; *text; text++) {
        if (strchr(ALPHANUMERICS "-._~", *text) || strchr(kept, *text))
            *out++ = *text;
        else
            out += sprintf(out, "%%%02X", (unsigned char)*text);
    }
    *out = '\0';
}
