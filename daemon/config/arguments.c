#include "daemon/config/arguments.h"

#include <getopt.h>
#include <string.h>

#include "base/cleanup.h"
#include "daemon/config/settings_file.h"

enum {
    CONFIG = 256,
    CONFIG_IF_EXISTS,
    SOCKET,
    STORE,
    SET,
    CHECK_CONFIG,
    VERSION
};

static const struct option options[] = {
    {"config", required_argument, NULL, CONFIG},
    {"config-if-exists", required_argument, NULL, CONFIG_IF_EXISTS},
    {"socket", required_argument, NULL, SOCKET},
    {"store", required_argument, NULL, STORE},
    {"set", required_argument, NULL, SET},
    {"check-config", no_argument, NULL, CHECK_CONFIG},
    {"version", no_argument, NULL, VERSION},
    {"help", no_argument, NULL, 'h'},
    {0},
};

void arguments_list(ItemVisitor *visit, void *context) {
    /* In the order of the options. */
    static const struct {
        const char *value, *meaning;
    } texts[COUNT_OF(options) - 1] = {
        {" FILE", "read settings from an INI file; flags override it"},
        {" FILE", "like --config, but the file may be missing"},
        {" PATH", "the same as --set server.socket=PATH"},
        {" DIR", "the same as --set store.path=DIR"},
        {" SECTION.KEY=VALUE", "change one setting"},
        {"", "check the settings, print them as they were understood, and exit"},
        {"", "print the version"},
        {"", "show this help"},
    };

    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        char term[64];
        snprintf(term, sizeof term, "--%s%s", options[i].name, texts[i].value);
        visit(context, term, texts[i].meaning);
    }
}

static void item_print(void *out, const char *term, const char *meaning) {
    fprintf(out, "  %-24s %s\n", term, meaning);
}

void arguments_describe(FILE *out) {
    fputs("Usage: " DAEMON_USAGE "\n\n" DAEMON_DETAILS "\n\nOptions:\n", out);
    arguments_list(item_print, out);
    fputs("\nSettings:\n", out);
    settings_list(item_print, out);
}

static Status assignment_apply(Settings *settings, const char *assignment) {
    const char *equals = strchr(assignment, '=');

    if (!equals)
        return error_set(ONCECACHE_E_INVALID, "--set takes SECTION.KEY=VALUE, not '%s'",
                         assignment);

    AUTO(free) char *name = strndup(assignment, (size_t)(equals - assignment));
    return name ? settings_set(settings, name, equals + 1, NULL) : error_no_memory();
}

static Status option_apply(int option, const char *word, Settings *settings, Action *action) {
    switch (option) {
    case CONFIG:
    case CONFIG_IF_EXISTS:
        return ONCECACHE_OK;
    case SOCKET:
        return settings_set(settings, "server.socket", optarg, NULL);
    case STORE:
        return settings_set(settings, "store.path", optarg, NULL);
    case SET:
        return assignment_apply(settings, optarg);
    case CHECK_CONFIG:
    case VERSION:
    case 'h':
        *action = option == 'h'       ? ACTION_HELP
                  : option == VERSION ? ACTION_VERSION
                                      : ACTION_CHECK_CONFIG;
        return ONCECACHE_OK;
    case ':':
        return error_set(ONCECACHE_E_INVALID, "%s needs a value", word);
    default:
        return error_set(ONCECACHE_E_INVALID, "unknown option '%s'; see --help", word);
    }
}

static Status options_apply(int argc, char **argv, Settings *settings, Action *action) {
    int option;

    /* Two passes, so that flags override the file wherever they stand. */
    optind = 0;
    while ((option = getopt_long(argc, argv, ":h", options, NULL)) != -1)
        if (option == CONFIG || option == CONFIG_IF_EXISTS)
            TRY(config_read(settings, optarg, option == CONFIG_IF_EXISTS));
    optind = 0;
    while ((option = getopt_long(argc, argv, ":h", options, NULL)) != -1)
        TRY(option_apply(option, argv[optind - 1], settings, action));
    if (optind < argc)
        return error_set(ONCECACHE_E_INVALID, "unexpected argument '%s'; see --help", argv[optind]);
    return ONCECACHE_OK;
}

static bool only_checks(int argc, char **argv) {
    optind = 0;
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;)
        if (option == CHECK_CONFIG)
            return true;
    return false;
}

Status arguments_parse(int argc, char **argv, bool at_start, Settings *settings, Action *action) {
    settings_init(settings);
    *action = ACTION_SERVE;
    principals_set_lenient(at_start && !only_checks(argc, argv));
    Status status = options_apply(argc, argv, settings, action);
    principals_set_lenient(false);
    return status;
}
