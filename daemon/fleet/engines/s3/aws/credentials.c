#include "daemon/fleet/engines/s3/aws/credentials.h"

#include <jansson.h>
#include <stdlib.h>
#include <time.h>

#include "base/text.h"
#include "daemon/fleet/engines/common/url.h"

#define BLANKS " \t\r"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Refuses control characters, which could end an HTTP header and inject another. */
static bool value_copy(char *out, size_t capacity, const char *value) {
    size_t length = value ? strlen(value) : 0;

    if (length >= capacity || (value && !text_is_clean(value)))
        return false;
    memcpy(out, value ? value : "", length + 1);
    return true;
}

static Status credentials_fill(Credentials *credentials, const char *key_id, const char *secret,
                               const char *token, const char *source) {
    credentials->expires_at = 0;
    if (!text_is_set(key_id) || !text_is_set(secret))
        return error_set(ONCECACHE_E_DENIED, "%s lacks the %s", source,
                         text_is_set(key_id) ? "secret access key" : "access key id");
    if (!value_copy(credentials->key_id, sizeof credentials->key_id, key_id) ||
        !value_copy(credentials->secret, sizeof credentials->secret, secret) ||
        !value_copy(credentials->token, sizeof credentials->token, token))
        return error_set(ONCECACHE_E_DENIED,
                         "%s has credentials that are too long, or hold control characters",
                         source);
    return ONCECACHE_OK;
}

Status credentials_from_environment(Credentials *credentials) {
    const char *key_id = getenv("AWS_ACCESS_KEY_ID"), *secret = getenv("AWS_SECRET_ACCESS_KEY");

    if (!text_is_set(key_id) && !text_is_set(secret))
        return ONCECACHE_MISS;
    return credentials_fill(credentials, key_id, secret, getenv("AWS_SESSION_TOKEN"),
                            "the environment");
}

/* ---- Files. Not through inih, whose options are global and whose lines are short. ---- */

typedef struct Profile {
    char *key_id, *secret, *token, *command;
} Profile;

static char *blanks_trim(char *text) {
    text += strspn(text, BLANKS);
    for (size_t end = strlen(text); end > 0 && strchr(BLANKS, text[end - 1]);)
        text[--end] = '\0';
    return text;
}

static char *quotes_trim(char *text) {
    size_t length = strlen(text);

    if (length < 2 || !strchr("\"'", text[0]) || text[length - 1] != text[0])
        return text;
    text[length - 1] = '\0';
    return text + 1;
}

static char *value_trim(char *value) {
    for (char *at = value; *at; at++)
        if (strchr(BLANKS, at[0]) && (at[1] == '#' || at[1] == ';'))
            at[1] = '\0';
    return quotes_trim(blanks_trim(value));
}

/* [NAME] belongs in one file and [profile NAME] in the other, but people mix them up. */
static bool heading_is_profile(char *heading, const char *profile) {
    heading[strcspn(heading, "]")] = '\0';
    heading = blanks_trim(heading + 1);
    if (strncmp(heading, "profile", 7) == 0 && strspn(heading + 7, BLANKS) > 0)
        heading = blanks_trim(heading + 7);
    return strcmp(quotes_trim(heading), profile) == 0;
}

static void profile_assign(Profile *profile, char *line) {
    char *value = line;
    const char *key = blanks_trim(strsep(&value, "=:"));

    if (!value)
        return;
    if (strcasecmp(key, "aws_access_key_id") == 0)
        profile->key_id = value_trim(value);
    else if (strcasecmp(key, "aws_secret_access_key") == 0)
        profile->secret = value_trim(value);
    else if (strcasecmp(key, "aws_session_token") == 0 ||
             (strcasecmp(key, "aws_security_token") == 0 && !profile->token))
        profile->token = value_trim(value);
    else if (strcasecmp(key, "credential_process") == 0)
        profile->command = blanks_trim(value);
}

static Profile profile_find(char *text, const char *name) {
    Profile profile = {0};
    size_t group_indent = SIZE_MAX; /* of a line such as "s3 =", whose members are skipped */
    bool inside = false;

    if (strncmp(text, BYTE_ORDER_MARK, 3) == 0)
        text += 3;
    for (char *line; (line = strsep(&text, "\n"));) {
        size_t indent = strspn(line, BLANKS);

        line = blanks_trim(line);
        if (line[0] == '[') {
            inside = heading_is_profile(line, name);
            group_indent = SIZE_MAX;
        } else if (inside && !strchr("#;", line[0]) && indent <= group_indent) {
            group_indent = strcspn(line, "=") + 1 == strlen(line) ? indent : SIZE_MAX;
            profile_assign(&profile, line);
        }
    }
    return profile;
}

Status credential_source_from_profile(CredentialSource *source, char *text, const char *profile,
                                      const char *path) {
    Profile found = profile_find(text, profile);

    if (text_is_set(found.key_id) || text_is_set(found.secret))
        return credentials_fill(&source->credentials, found.key_id, found.secret, found.token,
                                path);
    if (!text_is_set(found.command))
        return ONCECACHE_MISS;
    if (strlen(found.command) >= sizeof source->command)
        return error_set(ONCECACHE_E_DENIED, "the credential_process in %s is too long", path);
    memcpy(source->command, found.command, strlen(found.command) + 1);
    return ONCECACHE_OK;
}

/* ---- A process's output ---- */

/* RFC 3339. Without a zone it is UTC. */
static bool time_parse(const char *text, uint64_t *ms) {
    struct tm time = {0};

    if (!(text = strptime(text, "%Y-%m-%d", &time)) || !*text || !strchr("Tt ", *text) ||
        !(text = strptime(text + 1, "%H:%M:%S", &time)))
        return false;
    if (*text == '.')
        text += 1 + strspn(text + 1, DECIMALS);
    if (*text && (!(text = strptime(text, "%z", &time)) || *text))
        return false;

    long offset = time.tm_gmtoff;
    time_t seconds = timegm(&time) - offset;
    *ms = seconds > 0 ? (uint64_t)seconds * 1000 : 0;
    return true;
}

static const char *member_text(const json_t *object, const char *name) {
    return json_string_value(json_object_get(object, name));
}

Status credentials_from_json(Credentials *credentials, const char *text) {
    json_auto_t *object = json_loads(text, 0, NULL);

    if (json_integer_value(json_object_get(object, "Version")) != 1)
        return error_set(ONCECACHE_E_DENIED,
                         "the credential_process did not print JSON with \"Version\": 1");
    TRY(credentials_fill(credentials, member_text(object, "AccessKeyId"),
                         member_text(object, "SecretAccessKey"),
                         member_text(object, "SessionToken"), "the credential_process's output"));

    const char *expiration = member_text(object, "Expiration");
    if (text_is_set(expiration) && !time_parse(expiration, &credentials->expires_at))
        return error_set(ONCECACHE_E_DENIED, "the credential_process's Expiration is not a time "
                                             "such as 2030-01-31T12:00:00Z");
    return ONCECACHE_OK;
}
