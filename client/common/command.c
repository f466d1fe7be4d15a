#include "client/common/command.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/man/suggest.h"
#include "base/quantity.h"
#include "base/text.h"

#define FIRST_OPTION_CODE 256

static const Option json_option = {"json", 0, OPTION_FLAG, NULL, "print JSON"};
static const Option namespace_option = {"namespace", 0, OPTION_VALUE, "NAME",
                                        "a shared namespace, or uid:N for an administrator"};
static const Option help_option = {"help", 'h', OPTION_FLAG, NULL, "show this help"};

Options command_options(const Command *command) {
    Options options = {.count = 0};

    for (; options.count < OPTIONS_MAX && command->options[options.count].name; options.count++)
        options.items[options.count] = command->options[options.count];
    if (command->prints_data)
        options.items[options.count++] = json_option;
    if (command->administers)
        options.items[options.count++] = namespace_option;
    options.items[options.count++] = help_option;
    return options;
}

Spelling option_spelling(const Option *option) {
    Spelling spelling;

    if (option->kind == OPTION_FLAG)
        snprintf(spelling.text, sizeof spelling.text, "--%s", option->name);
    else if (option->kind == OPTION_OPTIONAL)
        snprintf(spelling.text, sizeof spelling.text, "--%s[=%s]", option->name, option->value);
    else
        snprintf(spelling.text, sizeof spelling.text, "--%s %s", option->name, option->value);
    return spelling;
}

/* getopt_long()'s two descriptions of the options. */
typedef struct Syntax {
    struct option words[ALL_OPTIONS_MAX + 1];
    char letters[2 * ALL_OPTIONS_MAX + 3];
} Syntax;

static Syntax options_syntax(const Options *options, bool before_command) {
    Syntax syntax = {0};
    /* With '+', the first operand ends our options: the rest are the command's own. */
    char *letter = stpcpy(syntax.letters, before_command ? "+:" : ":");

    for (size_t i = 0; i < options->count; i++) {
        const Option *option = &options->items[i];
        int argument = option->kind == OPTION_FLAG       ? no_argument
                       : option->kind == OPTION_OPTIONAL ? optional_argument
                                                         : required_argument;
        syntax.words[i] = (struct option){option->name, argument, NULL, FIRST_OPTION_CODE + (int)i};
        if (option->letter)
            *letter++ = option->letter;
        if (option->letter && argument == required_argument)
            *letter++ = ':';
    }
    return syntax;
}

static Status option_refuse(const Options *options, const char *word) {
    Suggestion suggestion =
        suggestion_begin(word + strspn(word, "-"), strcspn(word + strspn(word, "-"), "="));

    if (optopt >= FIRST_OPTION_CODE)
        return error_set(ONCECACHE_E_INVALID, "--%s takes no value",
                         options->items[optopt - FIRST_OPTION_CODE].name);
    if (optopt > 0)
        return error_set(ONCECACHE_E_INVALID, "unknown option '-%c'", optopt);
    for (size_t i = 0; i < options->count; i++)
        suggestion_consider(&suggestion, options->items[i].name);
    if (suggestion.best)
        return error_set(ONCECACHE_E_INVALID, "unknown option '%s' (did you mean --%s?)", word,
                         suggestion.best);
    return error_set(ONCECACHE_E_INVALID, "unknown option '%s'", word);
}

static Status option_record(Invocation *invocation, const Options *options, int code, int argc,
                            const char *word) {
    if (code == ':')
        return error_set(ONCECACHE_E_INVALID, "%s needs a value", word);
    for (size_t i = 0; i < options->count; i++) {
        const Option *option = &options->items[i];
        Values *values = &invocation->options[i];
        if (code != FIRST_OPTION_CODE + (int)i && code != option->letter)
            continue;
        if (option->name == help_option.name)
            return STATUS_HELP;
        if (values->count > 0 && option->kind == OPTION_FLAG)
            return ONCECACHE_OK;
        if (values->count > 0 && option->kind != OPTION_REPEATED)
            return error_set(ONCECACHE_E_INVALID, "--%s is given twice", option->name);
        if (!values->items && !(values->items = calloc((size_t)argc, sizeof *values->items)))
            return error_no_memory();
        values->items[values->count++] = optarg ? optarg : "";
        invocation->json |= option->name == json_option.name;
        if (option->name == namespace_option.name)
            invocation->space = optarg;
        return ONCECACHE_OK;
    }
    return option_refuse(options, word);
}

static Status invocation_check(const Invocation *invocation, const Options *options, int count) {
    const Command *command = invocation->command;
    int wanted = command->operand_count;
    int least = wanted >= 0 ? wanted : wanted == OPERANDS_ARE_COMMAND || wanted == OPERANDS_REPEAT;
    least = *command->operands == '[' ? 0 : least;
    int most = wanted >= 0 ? wanted : wanted == OPERANDS_OPTIONAL ? 1 : count;

    if (count < least)
        return error_set(ONCECACHE_E_INVALID, "%s needs %s", command->name, command->operands);
    if (count > most)
        return error_set(ONCECACHE_E_INVALID, "unexpected argument '%s'",
                         invocation->operands[most]);
    for (size_t i = 0; i < options->count; i++)
        if (options->items[i].kind == OPTION_REQUIRED && !text_is_set(option_value(invocation, i)))
            return error_set(ONCECACHE_E_INVALID, "%s needs %s", command->name,
                             option_spelling(&options->items[i]).text);
    return ONCECACHE_OK;
}

Status invocation_parse(Invocation *invocation, int argc, char **argv) {
    Options options = command_options(invocation->command);
    Syntax syntax =
        options_syntax(&options, invocation->command->operand_count == OPERANDS_ARE_COMMAND);

    for (int code; (code = getopt_long(argc, argv, syntax.letters, syntax.words, NULL)) != -1;) {
        Status status = option_record(invocation, &options, code, argc, argv[optind - 1]);
        if (status != ONCECACHE_OK)
            return status;
    }
    invocation->operands = argv + optind;
    return invocation_check(invocation, &options, argc - optind);
}

void invocation_clear(Invocation *invocation) {
    for (size_t i = 0; i < ALL_OPTIONS_MAX; i++)
        free(invocation->options[i].items);
    oncecache_client_free(invocation->client);
}

/* Puts the option's name in front of the latest error. */
static Status option_error(const Invocation *invocation, size_t option, Status status) {
    if (status >= 0)
        return status;
    return error_set(ONCECACHE_E_INVALID, "--%s: %s", invocation->command->options[option].name,
                     error_message());
}

Status option_size(const Invocation *invocation, size_t option, uint64_t *bytes) {
    const char *text = option_value(invocation, option);
    return text ? option_error(invocation, option, size_parse(text, bytes)) : ONCECACHE_OK;
}

Status option_duration(const Invocation *invocation, size_t option, uint64_t *ms) {
    const char *text = option_value(invocation, option);
    bool is_age = strcmp(invocation->command->options[option].value, "AGE") == 0;

    if (!text)
        return ONCECACHE_OK;
    return option_error(invocation, option,
                        is_age ? age_parse(text, ms) : duration_parse(text, ms));
}

Status option_count(const Invocation *invocation, size_t option, uint64_t *count) {
    const char *text = option_value(invocation, option);
    char *end;

    if (!text)
        return ONCECACHE_OK;
    *count = strtoull(text, &end, 10);
    if (isdigit((unsigned char)text[0]) && !*end && *count > 0)
        return ONCECACHE_OK;
    return option_error(invocation, option,
                        error_set(ONCECACHE_E_INVALID, "'%s' is not a number above 0", text));
}

Status option_choice(const Invocation *invocation, size_t option, size_t *choice) {
    const char *text = option_value(invocation, option);
    const char *choices = invocation->command->options[option].value, *next = choices;

    if (!text)
        return ONCECACHE_OK;
    for (*choice = 0; *next; ++*choice) {
        size_t length = strcspn(next, "|");
        if (length == strlen(text) && strncasecmp(next, text, length) == 0)
            return ONCECACHE_OK;
        next += length + (next[length] == '|');
    }
    return option_error(invocation, option,
                        error_set(ONCECACHE_E_INVALID, "'%s' is not one of %s", text, choices));
}

Status assignment_split(const char *option, const char *assignment, char **name,
                        const char **value) {
    const char *equals = strchr(assignment, '=');

    if (!equals)
        return error_set(ONCECACHE_E_INVALID, "--%s needs a name and '=', not '%s'", option,
                         assignment);
    *name = strndup(assignment, (size_t)(equals - assignment));
    *value = equals + 1;
    return *name ? ONCECACHE_OK : error_no_memory();
}
