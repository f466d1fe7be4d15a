/*
 * One table describes every setting: its name, type, place in Settings, default and help.
 *
 * settings_set() looks a name up there, parses the value by its type, and checks its range. An
 * unknown name is refused with the nearest known one, and a bad value with the setting's name. A
 * setting under `namespace.NAME.` also declares that shared namespace.
 */
#include "daemon/config/settings.h"

#include <assert.h>
#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/cleanup.h"
#include "base/default_paths.h"
#include "base/man/suggest.h"
#include "base/quantity.h"
#include "base/text.h"

#define NAME_SIZE 128
#define ADMIN_GROUP "oncecache-admin"
#define SHARED_PREFIX "namespace."
#define SHARED_PATTERN SHARED_PREFIX "NAME."
/* A smaller number without a unit was probably not meant as bytes, so it is refused. */
#define BARE_SIZE_MIN MIB
#define SIZE_MAXIMUM (1024 * GIB * 32)

typedef enum SettingType {
    TYPE_PATH,
    TYPE_OPTIONAL_PATH,
    TYPE_SIZE,
    TYPE_SIZE_OR_AUTO,
    TYPE_DURATION,
    TYPE_AGE,
    TYPE_COUNT,
    TYPE_LEVEL,
    TYPE_TEXT,
    TYPE_URL,
    TYPE_SWITCH,
    TYPE_CHOICE,
    TYPE_PRINCIPALS,
    TYPE_GROUP,
} SettingType;

typedef struct Setting {
    const char *name;
    SettingType type;
    size_t offset;       /* in Settings, or for a namespace in SharedNamespace */
    const char *initial; /* NULL for none, or one that depends on the user */
    uint64_t minimum;
    const char *meaning;
    const char *const *choices; /* ends with NULL */
} Setting;

#define AT(member) offsetof(Settings, member)
#define IN_SHARED(member) offsetof(SharedNamespace, member)

static const Setting table[] = {
    {"server.socket", TYPE_PATH, AT(socket), NULL, 0,
     "where clients connect; for root " SYSTEM_SOCKET},
    {"server.idle_exit", TYPE_DURATION, AT(idle_exit_ms), "0", 0,
     "stop after this long without a client; 0 is never"},
    {"admin.socket", TYPE_OPTIONAL_PATH, AT(admin_socket), NULL, 0,
     "where other users' namespaces are administered"},
    {"admin.group", TYPE_GROUP, AT(admin_group), NULL, 0,
     "who may use it, besides root and the daemon's user; " ADMIN_GROUP " if it exists"},
    {"store.path", TYPE_PATH, AT(store_path), NULL, 0,
     "the store's folder; for root " SYSTEM_STORE},
    {"store.assume_local", TYPE_SWITCH, AT(store_assume_local), "no", 0,
     "promise that no other host uses that folder, whatever its file system"},
    {"store.max_size", TYPE_SIZE, AT(store_max_size), "20 GiB", MIB,
     "the store's largest size on disk"},
    {"store.max_size_per_user", TYPE_SIZE, AT(store_max_size_per_user), "0", 0,
     "the quota of each private namespace; 0 is none"},
    {"store.min_free", TYPE_SIZE_OR_AUTO, AT(store_min_free), "auto", 0,
     "disk to leave free; auto is 5%, up to 2 GiB"},
    {"store.max_age", TYPE_AGE, AT(store_max_age_ms), "0", 0,
     "evict entries unused for this long; 0 is never"},
    {"memory.max_size", TYPE_SIZE, AT(memory_max_size), "4 GiB", 0,
     "the memory for decompressed entries"},
    {"memory.prefetch", TYPE_SIZE, AT(memory_prefetch), "1 GiB", 0,
     "how much to load into memory ahead of a job; 0 is off"},
    {"lease.ttl", TYPE_DURATION, AT(lease_ttl_ms), "10s", 100,
     "how long others wait for a worker that froze while compiling"},
    {"limits.connections", TYPE_COUNT, AT(limit_connections), "8192", 1,
     "connections, and so leases, for each uid"},
    {"limits.bytes", TYPE_SIZE, AT(limit_bytes), "32 GiB", MIB, "bytes in transit for each uid"},
    {"limits.descriptors", TYPE_COUNT, AT(limit_descriptors), "1024", 0,
     "unread memfds for each uid; further hits are copied"},
    {"fleet.url", TYPE_URL, AT(fleet.url), NULL, 0,
     "the engine to share through: file://, redis://, s3:// or gs://"},
    {"fleet.secret_file", TYPE_OPTIONAL_PATH, AT(fleet.secret_file), NULL, 0,
     "the secret that signs entries; a second line is also accepted"},
    {"fleet.timeout", TYPE_DURATION, AT(fleet.timeout_ms), "2s", 100,
     "how long a miss waits for the engine"},
    {"fleet.read_only", TYPE_SWITCH, AT(fleet.read_only), "no", 0,
     "whether this host only downloads from the fleet"},
    {"fleet.match_users", TYPE_CHOICE, AT(fleet.match_users), "name", 0,
     "who shares a private namespace: name, uid or never",
     (const char *const[]){"name", "uid", "never", NULL}},
    {"fleet.ca_file", TYPE_OPTIONAL_PATH, AT(fleet.ca_file), NULL, 0,
     "the authorities to trust for TLS, if not the system's"},
    {"fleet.cert_file", TYPE_OPTIONAL_PATH, AT(fleet.cert_file), NULL, 0,
     "this host's certificate, for a server that asks for one"},
    {"fleet.key_file", TYPE_OPTIONAL_PATH, AT(fleet.key_file), NULL, 0,
     "its private key, unless that is in fleet.cert_file"},
    {"fleet.password_file", TYPE_OPTIONAL_PATH, AT(fleet.password_file), NULL, 0,
     "Redis: the password"},
    {"fleet.sentinel_password_file", TYPE_OPTIONAL_PATH, AT(fleet.sentinel_password_file), NULL, 0,
     "Redis: the Sentinels' password"},
    {"fleet.max_age", TYPE_AGE, AT(fleet.max_age_ms), "30 days", 3600000,
     "Redis and folder: how long this host's uploads are kept"},
    {"fleet.max_size", TYPE_SIZE, AT(fleet.max_size), "100 GiB", MIB, "folder: its largest size"},
    {"fleet.endpoint", TYPE_URL, AT(fleet.endpoint), NULL, 0,
     "S3 and GCS: the server's URL, if it is not the cloud's"},
    {"fleet.region", TYPE_TEXT, AT(fleet.region), NULL, 0, "S3: the region"},
    {"fleet.path_style", TYPE_CHOICE, AT(fleet.path_style), "auto", 0,
     "S3: the bucket goes in the path: auto, yes or no",
     (const char *const[]){"auto", "yes", "no", NULL}},
    {"fleet.credentials_file", TYPE_OPTIONAL_PATH, AT(fleet.credentials_file), NULL, 0,
     "S3: a file like ~/.aws/credentials; GCS: a service account's"},
    {"fleet.profile", TYPE_TEXT, AT(fleet.profile), NULL, 0,
     "S3: the profile in the credentials file"},
    {"fleet.credential_process", TYPE_TEXT, AT(fleet.credential_process), NULL, 0,
     "S3: a command that prints credentials"},
    {"fleet.metadata_service", TYPE_SWITCH, AT(fleet.metadata_service), "no", 0,
     "S3 and GCS: whether to ask the cloud for this host's role"},
    {"fleet.sse", TYPE_TEXT, AT(fleet.sse), NULL, 0,
     "S3: the server-side encryption to ask for, such as aws:kms"},
    {"fleet.sse_kms_key", TYPE_TEXT, AT(fleet.sse_kms_key), NULL, 0,
     "S3: the KMS key for fleet.sse"},
    {"metrics.file", TYPE_OPTIONAL_PATH, AT(metrics_file), NULL, 0,
     "a file of Prometheus text to keep current, for node_exporter"},
    {"metrics.interval", TYPE_DURATION, AT(metrics_interval_ms), "15s", 100,
     "how often metrics.file is written"},
    {"log.level", TYPE_LEVEL, AT(log_level), "info", 0, "error, warning, info or debug"},
    {SHARED_PATTERN "read", TYPE_PRINCIPALS, IN_SHARED(readers), NULL, 0,
     "who may read a shared namespace: users, @groups or *"},
    {SHARED_PATTERN "publish", TYPE_PRINCIPALS, IN_SHARED(publishers), NULL, 0,
     "who may also add and remove entries there"},
    {SHARED_PATTERN "max_size", TYPE_SIZE, IN_SHARED(max_size), NULL, 0, "its quota"},
};

static const Setting *const table_end = table + COUNT_OF(table);

/* Settings of shared namespaces come last in the table. */
static bool is_about_shared(const Setting *setting) {
    return strncmp(setting->name, SHARED_PATTERN, strlen(SHARED_PATTERN)) == 0;
}

static bool is_number(const char *text) {
    return text[strspn(text, "0123456789.")] == '\0';
}

static bool is_zero(const char *text) {
    return text[strspn(text, "0.")] == '\0';
}

static Status level_parse(const char *value, LogLevel *level) {
    if (strcasecmp(value, "warn") == 0)
        value = "warning";
    for (LogLevel known = 0; known < LEVEL_COUNT; known++) {
        if (strcasecmp(value, log_level_names[known]) == 0) {
            *level = known;
            return ONCECACHE_OK;
        }
    }
    return error_set(ONCECACHE_E_INVALID, "'%s' is not error, warning, info or debug", value);
}

static Status path_parse(const char *value, const char *folder, char path[PATH_MAX]) {
    const char *home = getenv("HOME");

    if (strncmp(value, "~/", 2) == 0 && home && home[0] == '/')
        return path_format(path, "%s%s", home, value + 1);
    if (value[0] == '~' || (folder && strchr(value, '$')))
        return error_set(ONCECACHE_E_INVALID, "'%s' is not expanded here; give the full path",
                         value);
    if (value[0] == '/' || !folder)
        return path_absolute(path, value);
    return path_format(path, "%s/%s", folder, value);
}

static Status size_setting_parse(const Setting *setting, const char *value, uint64_t *size) {
    if (setting->type == TYPE_SIZE_OR_AUTO && strcasecmp(value, "auto") == 0) {
        *size = SIZE_AUTO;
        return ONCECACHE_OK;
    }
    TRY(size_parse(value, size));
    if (is_number(value) && !is_zero(value) && *size < BARE_SIZE_MIN)
        return error_set(ONCECACHE_E_INVALID, "'%s' needs a unit, such as %sG", value, value);
    if (*size < setting->minimum || *size > SIZE_MAXIMUM)
        return error_set(ONCECACHE_E_INVALID, "'%s' is not between %s and %s", value,
                         size_readable(setting->minimum).text, size_readable(SIZE_MAXIMUM).text);
    return ONCECACHE_OK;
}

static Status duration_setting_parse(const Setting *setting, const char *value, uint64_t *ms) {
    const char *text = strcasecmp(value, "never") == 0 ? "0" : value;

    TRY(setting->type == TYPE_AGE ? age_parse(text, ms) : duration_parse(text, ms));
    if (*ms < setting->minimum)
        return error_set(ONCECACHE_E_INVALID, "'%s' is below the minimum of %s", value,
                         duration_readable(setting->minimum).text);
    return ONCECACHE_OK;
}

static Status count_parse(const Setting *setting, const char *value, uint64_t *count) {
    char *end;

    *count = strtoull(value, &end, 10);
    if (!isdigit((unsigned char)value[0]) || *end || *count < setting->minimum ||
        *count > INT32_MAX)
        return error_set(ONCECACHE_E_INVALID, "'%s' is not a whole number from %" PRIu64 " to %d",
                         value, setting->minimum, INT32_MAX);
    return ONCECACHE_OK;
}

/* Maps the usual spellings of true and false to "yes" and "no". Other words stay as they are. */
static const char *word_plain(const char *value) {
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};

    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return words[i % 2];
    return value;
}

static Status switch_parse(const char *value, bool *on) {
    *on = strcmp(word_plain(value), "yes") == 0;
    if (!*on && strcmp(word_plain(value), "no") != 0)
        return error_set(ONCECACHE_E_INVALID, "'%s' is not yes or no", value);
    return ONCECACHE_OK;
}

static Status choice_parse(const Setting *setting, const char *value, Choice *choice) {
    for (*choice = 0; setting->choices[*choice]; ++*choice)
        if (strcasecmp(word_plain(value), setting->choices[*choice]) == 0)
            return ONCECACHE_OK;
    return error_set(ONCECACHE_E_INVALID, "'%s' is not %s", value,
                     strrchr(setting->meaning, ':') + 2);
}

/* The errors do not repeat the value, because a user may have put a secret in it. */
static Status text_parse(const Setting *setting, const char *value, char text[SETTING_TEXT_SIZE]) {
    const char *scheme_end = strstr(value, "://"), *at = strrchr(value, '@');
    const char *colon = strchr(scheme_end ? scheme_end + 3 : value, ':');

    if (strlen(value) >= SETTING_TEXT_SIZE || !text_is_clean(value))
        return error_set(ONCECACHE_E_INVALID, "the value is not a text of under %d bytes",
                         SETTING_TEXT_SIZE);
    if (setting->type == TYPE_URL && ((at && colon && colon < at) || strchr(value, '?')))
        return error_set(ONCECACHE_E_INVALID,
                         "a URL is logged, so it may hold no password or query; "
                         "use fleet.password_file or fleet.credentials_file");
    snprintf(text, SETTING_TEXT_SIZE, "%s", value);
    return ONCECACHE_OK;
}

static Status setting_parse(const Setting *setting, const char *value, const char *folder,
                            void *field) {
    if (setting->type == TYPE_PRINCIPALS || setting->type == TYPE_GROUP)
        return principals_parse(field, value, setting->type == TYPE_GROUP);
    if (setting->type == TYPE_TEXT || setting->type == TYPE_URL)
        return text_parse(setting, value, field);
    if (*value == '\0' && setting->type == TYPE_OPTIONAL_PATH) {
        *(char *)field = '\0';
        return ONCECACHE_OK;
    }
    if (*value == '\0')
        return error_set(ONCECACHE_E_INVALID, "the value is missing");
    switch (setting->type) {
    case TYPE_PATH:
    case TYPE_OPTIONAL_PATH:
        return path_parse(value, folder, field);
    case TYPE_LEVEL:
        return level_parse(value, field);
    case TYPE_SWITCH:
        return switch_parse(value, field);
    case TYPE_CHOICE:
        return choice_parse(setting, value, field);
    case TYPE_COUNT:
        return count_parse(setting, value, field);
    case TYPE_DURATION:
    case TYPE_AGE:
        return duration_setting_parse(setting, value, field);
    default:
        return size_setting_parse(setting, value, field);
    }
}

/* A setting's name as the table has it, and the namespace that it is about, if any. */
typedef struct Name {
    char setting[NAME_SIZE], shared[NAME_SIZE];
} Name;

static Name name_parse(const char *typed) {
    char lower[NAME_SIZE - sizeof SHARED_PATTERN] = "";
    Name name = {"", ""};

    for (size_t i = 0; typed[i] && i + 1 < sizeof lower; i++)
        lower[i] = (char)tolower((unsigned char)typed[i]);
    char *dot = strrchr(lower, '.');
    for (char *c = dot ? dot : lower; *c; c++)
        if (*c == '-' || *c == ' ')
            *c = '_';
    if (strncmp(lower, SHARED_PREFIX, strlen(SHARED_PREFIX)) == 0 &&
        dot >= lower + strlen(SHARED_PREFIX)) {
        *dot = '\0';
        snprintf(name.shared, NAME_SIZE, "%s", lower + strlen(SHARED_PREFIX));
        snprintf(name.setting, NAME_SIZE, SHARED_PATTERN "%s", dot + 1);
    } else {
        snprintf(name.setting, NAME_SIZE, "%s", lower);
    }
    return name;
}

static const char *key_of(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* Suggests the closest setting. The key counts double, as a wrong section is the usual mistake. */
static Status name_refuse(const char *typed, const char *name) {
    const Setting *nearest = table;
    size_t least = SIZE_MAX;

    for (const Setting *setting = table; setting < table_end; setting++) {
        size_t distance =
            edit_distance(name, setting->name) + edit_distance(key_of(name), key_of(setting->name));
        if (distance < least) {
            least = distance;
            nearest = setting;
        }
    }
    return error_set(ONCECACHE_E_INVALID, "there is no setting '%.100s'; did you mean %s?", typed,
                     nearest->name);
}

const SharedNamespace *settings_shared(const Settings *settings, const char *name) {
    for (size_t i = 0; i < settings->shared_count; i++)
        if (strcmp(settings->shared[i].name, name) == 0)
            return &settings->shared[i];
    return NULL;
}

static Status shared_declare(Settings *settings, const char *name, void **shared) {
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_-");

    if (length == 0 || length > SHARED_NAME_MAX || name[length])
        return error_set(ONCECACHE_E_INVALID,
                         "the namespace '%s' is not 1 to %d letters, digits, '_' or '-'", name,
                         SHARED_NAME_MAX);
    *shared = (void *)settings_shared(settings, name);
    if (*shared)
        return ONCECACHE_OK;
    if (settings->shared_count == SHARED_NAMESPACES_MAX)
        return error_set(ONCECACHE_E_INVALID, "there may be at most %d shared namespaces",
                         SHARED_NAMESPACES_MAX);
    *shared = &settings->shared[settings->shared_count];
    memcpy(settings->shared[settings->shared_count++].name, name, length + 1);
    return ONCECACHE_OK;
}

Status settings_set(Settings *settings, const char *typed, const char *value, const char *folder) {
    const Setting *setting = table;
    Name name = name_parse(typed);
    void *owner = settings;

    while (setting < table_end && strcmp(name.setting, setting->name) != 0)
        setting++;
    if (setting == table_end)
        return name_refuse(typed, name.setting);
    if (is_about_shared(setting))
        TRY(shared_declare(settings, name.shared, &owner));
    settings->store_path_is_given |= strcmp(setting->name, "store.path") == 0;

    Status status = setting_parse(setting, value, folder, (char *)owner + setting->offset);
    return status < 0 ? error_set(ONCECACHE_E_INVALID, "%s: %s", typed, error_message()) : status;
}

void settings_init(Settings *settings) {
    memset(settings, 0, sizeof *settings);
    for (const Setting *setting = table; setting < table_end; setting++) {
        Status status = ONCECACHE_OK;
        if (setting->initial)
            status = settings_set(settings, setting->name, setting->initial, NULL);
        assert(status == ONCECACHE_OK);
    }
    if (principals_parse(&settings->admin_group, ADMIN_GROUP, true) < 0)
        settings->admin_group = (Principals){0};
}

uint64_t settings_quota(const Settings *settings, const char *name) {
    const SharedNamespace *shared = settings_shared(settings, name);

    if (shared)
        return shared->max_size;
    return strchr(name, ':') ? settings->store_max_size_per_user : 0;
}

void settings_list(ItemVisitor *visit, void *context) {
    for (const Setting *setting = table; setting < table_end; setting++) {
        char meaning[256];
        if (setting->initial)
            snprintf(meaning, sizeof meaning, "%s (%s)", setting->meaning, setting->initial);
        visit(context, setting->name, setting->initial ? meaning : setting->meaning);
    }
}

static void value_print(const Setting *setting, const void *field, FILE *out) {
    const uint64_t *number = field;

    if (setting->type == TYPE_PATH || setting->type == TYPE_OPTIONAL_PATH ||
        setting->type == TYPE_TEXT || setting->type == TYPE_URL)
        fputs(field, out);
    else if (setting->type == TYPE_SWITCH)
        fputs(*(const bool *)field ? "yes" : "no", out);
    else if (setting->type == TYPE_CHOICE)
        fputs(setting->choices[*(const Choice *)field], out);
    else if (setting->type == TYPE_LEVEL)
        fputs(log_level_names[*(const LogLevel *)field], out);
    else if (setting->type == TYPE_PRINCIPALS || setting->type == TYPE_GROUP)
        principals_print(field, out);
    else if (setting->type == TYPE_COUNT)
        fprintf(out, "%" PRIu64, *number);
    else if (setting->type == TYPE_DURATION || setting->type == TYPE_AGE)
        fputs(duration_readable(*number).text, out);
    else
        fputs(*number == SIZE_AUTO ? "auto" : size_readable(*number).text, out);
    fputc('\n', out);
}

static void value_format(const Setting *setting, const Settings *settings, char text[PATH_MAX]) {
    FILE *out = fmemopen(text, PATH_MAX - 1, "w");

    if (!out)
        return;
    value_print(setting, (const char *)settings + setting->offset, out);
    fclose(out);
}

bool settings_agree(const Settings *left, const Settings *right, const char *prefix) {
    for (const Setting *setting = table; !is_about_shared(setting); setting++) {
        char left_text[PATH_MAX] = "", right_text[PATH_MAX] = "";
        if (strncmp(setting->name, prefix, strlen(prefix)) != 0)
            continue;
        value_format(setting, left, left_text);
        value_format(setting, right, right_text);
        if (strcmp(left_text, right_text) != 0)
            return false;
    }
    return true;
}

void settings_print(const Settings *settings, FILE *out) {
    const Setting *setting = table;

    for (; !is_about_shared(setting); setting++) {
        fprintf(out, "%s = ", setting->name);
        value_print(setting, (const char *)settings + setting->offset, out);
    }
    for (size_t i = 0; i < settings->shared_count; i++) {
        for (const Setting *own = setting; own < table_end; own++) {
            fprintf(out, SHARED_PREFIX "%s.%s = ", settings->shared[i].name, key_of(own->name));
            value_print(own, (const char *)&settings->shared[i] + own->offset, out);
        }
    }
}
