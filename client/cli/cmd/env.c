/*
 * oncecache env: prints the variables that turn the cache on for jobs that `run` does not start.
 *
 * The output does not depend on the present PYTHONPATH or LD_PRELOAD, so that it can be saved. For
 * a shell and a Dockerfile it adds to the values that they have when it is read. It names no socket
 * and no job: each process finds its daemon for itself, as its user.
 */
#include <string.h>

#include "base/text.h"
#include "client/cli/run/job_environment.h"
#include "client/common/autostart.h"
#include "client/common/command.h"
#include "client/common/preload_variable.h"
#include "client/preload/preload.h"

enum {
    FORMAT,
    NO_INTERCEPT
};

/* In the order of the option's choices. */
typedef enum Format {
    FORMAT_SH,
    FORMAT_DOCKERFILE,
    FORMAT_ENV_FILE,
} Format;

/* With a `first` or a `last`, it is a list that keeps its old items between those two. */
typedef struct Variable {
    const char *name, *value, *first, *last;
} Variable;

/* Within double quotes, for the formats that have them. */
static void text_print(Format format, const char *text) {
    const char *special = format == FORMAT_DOCKERFILE ? "\"\\$" : "\"\\$`";

    for (; *text; text++)
        /* An interactive bash expands ! in double quotes, and keeps a backslash before it. */
        if (format == FORMAT_SH && *text == '!')
            fputs("\"'!'\"", stdout);
        else
            printf("%s%c", format != FORMAT_ENV_FILE && strchr(special, *text) ? "\\" : "", *text);
}

static void value_print(Format format, const Variable *variable) {
    const char *name = variable->name;

    if (variable->value) {
        text_print(format, variable->value);
        return;
    }
    if (variable->first) {
        text_print(format, variable->first);
        putchar(':');
    }
    if (format != FORMAT_ENV_FILE)
        printf("${%s:+$%s:}", name, name);
    text_print(format, variable->last);
}

static void variable_print(Format format, const Variable *variable) {
    bool is_guarded = format == FORMAT_SH && !variable->value;
    const char *quote = format == FORMAT_ENV_FILE ? "" : "\"";

    /* So that a profile can be read twice. */
    if (is_guarded) {
        printf("case \":${%s-}:\" in *\":", variable->name);
        text_print(format, variable->first ? variable->first : variable->last);
        fputs(":\"*) ;; *)\n  ", stdout);
    }
    printf("%s%s=%s",
           format == FORMAT_SH           ? "export "
           : format == FORMAT_DOCKERFILE ? "ENV "
                                         : "",
           variable->name, quote);
    value_print(format, variable);
    printf("%s%s\n", quote, is_guarded ? ";;\nesac;" : format == FORMAT_SH ? ";" : "");
}

static Status path_check(Format format, const char *path) {
    if (!text_is_clean(path))
        return error_set(ONCECACHE_E_SYSTEM,
                         "%s has a control character or is not UTF-8; install oncecache elsewhere",
                         path);
    /* systemd takes it for an escape, and Docker does not. */
    if (format == FORMAT_ENV_FILE && strchr(path, '\\'))
        return error_set(ONCECACHE_E_SYSTEM,
                         "an env file cannot name %s, which has a backslash; install oncecache "
                         "elsewhere",
                         path);
    return ONCECACHE_OK;
}

static void interception_print(Format format) {
    const char *libraries = getenv("LD_LIBRARY_PATH");
    char library[PATH_MAX];

    if (preload_find(library) < 0) {
        say("nvcc and NVRTC will run without the cache: %s", error_message());
        return;
    }
    variable_print(format, &(Variable){"LD_PRELOAD", .last = library});
    if (text_is_set(libraries) && path_check(format, libraries) >= 0)
        variable_print(format, &(Variable){SAVED_PREFIX "LD_LIBRARY_PATH", libraries});
}

static int env(Invocation *invocation) {
    char program[PATH_MAX], package[PATH_MAX], startup[PATH_MAX];
    size_t format = FORMAT_SH;

    TRY(option_choice(invocation, FORMAT, &format));
    TRY(installed_path(program, "oncecache"));
    TRY(python_folder_find(package));
    TRY(path_format(startup, "%s" PYTHON_STARTUP_FOLDER, package));
    TRY(path_check(format, program));

    const Variable variables[] = {
        {INSTALLED_VARIABLE, "1"},
        {AUTOSTART_VARIABLE, "1"},
        {PROGRAM_VARIABLE, program},
        {PYTHON_FOLDER_VARIABLE, package},
        {"PYTHONPATH", .first = startup, .last = package},
    };
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        variable_print(format, &variables[i]);
    if (!option_value(invocation, NO_INTERCEPT))
        interception_print(format);
    return EXIT_DONE;
}

const Command env_command = {
    .name = "env",
    .operands = "",
    .summary = "Print variables that turn the cache on for a host or image",
    .details = "Every job that inherits them uses the cache, with no `oncecache run` in front of\n"
               "it. It uses the system's daemon, or starts its user's own if the host has none.\n"
               "ONCECACHE_DISABLE=1 turns the cache off again for one job.\n\n"
               "The formats are for a shell or its profile, for a Dockerfile, and for systemd's\n"
               "EnvironmentFile or `docker run --env-file`. The first two keep what PYTHONPATH\n"
               "and LD_PRELOAD already hold; an env file cannot. Run it where the jobs run, as\n"
               "it prints the paths of this installation.",
    .example = "eval \"$(oncecache env)\"\n"
               "oncecache env | sudo tee /etc/profile.d/oncecache.sh\n"
               "docker run --rm trainer oncecache env --format dockerfile >>Dockerfile",
    .options =
        {
            [FORMAT] = {"format", 0, OPTION_VALUE, "sh|dockerfile|env-file", "the syntax (sh)"},
            [NO_INTERCEPT] = {"no-intercept", 0, OPTION_FLAG, NULL,
                              "leave LD_PRELOAD alone, and so nvcc and NVRTC"},
        },
    .run = env,
};
