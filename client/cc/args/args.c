#include "client/cc/args/args.h"

#include "base/files.h"
#include "client/cc/args/quoting.h"
#include "client/cc/uncacheable.h"

/* Ends files that include each other. */
#define RESPONSE_FILES_MAX 64

#define SOURCE_SUFFIXES ".c .cc .cpp .cxx .c++ .C .cu"
#define HEADER_SUFFIXES ".h .hh .hpp .hxx"
#define LINKED_SUFFIXES ".o .a .so"

typedef struct Parser {
    Arena *arena;
    Call *call;
    Words command;
    size_t next;
    bool forwards;        /* nvcc hands what it does not know to the host compiler */
    const char *language; /* of the latest -x, or NULL */
    const char *awaited;  /* the tool's flags, if the last one passed on to it lacks its value */
} Parser;

Status family_of(const char *compiler, Family *family) {
    AUTO(arena_clear) Arena arena = {0};
    Words pieces = words_cut(&arena, path_name(compiler), "-");

    for (size_t i = 0; i < pieces.count; i++) {
        bool last = i + 1 == pieces.count ||
                    (i + 2 == pieces.count && strchr("0123456789", *pieces.items[i + 1]));
        *family = word_is(pieces.items[i], "nvcc") ? FAMILY_NVCC : FAMILY_GCC;
        if (last && word_matches(pieces.items[i], "nvcc gcc g++ cc c++ clang clang++"))
            return ONCECACHE_OK;
    }
    return refuse(REFUSAL_UNKNOWN_COMPILER, "%s is not nvcc, gcc or clang", compiler);
}

/* The response file that starts at a word, or NULL. `*end` is the word after it. */
static const char *response_file_at(Family family, Words command, size_t at, size_t *end) {
    const char *word = command.items[at];

    *end = at + 1;
    if (family == FAMILY_GCC)
        return word[0] == '@' ? word + 1 : NULL;
    if (word_matches(word, "-optf=* --options-file=*"))
        return strchr(word, '=') + 1;
    return word_matches(word, "-optf --options-file") && *end < command.count
               ? command.items[(*end)++]
               : NULL;
}

Status command_expand(Arena *arena, Family family, Words *command, CallReader *read,
                      void *context) {
    for (size_t at = 1, end, files = 0; at < command->count;) {
        const char *path = response_file_at(family, *command, at, &end);
        Words expanded = {0};
        Bytes text;

        if (!path) {
            at = end;
            continue;
        }
        if (++files > RESPONSE_FILES_MAX || (family == FAMILY_NVCC && strchr(path, ',')))
            return refuse(REFUSAL_QUOTING, "too many response files, at %s", path);
        TRY(read(context, path, &text));
        words_add_all(arena, &expanded, (Words){command->items, at});
        TRY(quoting_split(arena, family == FAMILY_GCC ? QUOTING_GNU : QUOTING_NVCC, text,
                          &expanded));
        words_add_all(arena, &expanded, (Words){command->items + end, command->count - end});
        *command = expanded;
    }
    return ONCECACHE_OK;
}

/* The value that is written into the flag's own word, or NULL. */
static const char *flag_joined_value(const Flag *flag, Family family, const char *word) {
    for (const char *name = flag->names; *(name += strspn(name, " "));) {
        size_t length = strcspn(name, " ");
        if (strncmp(word, name, length) == 0 && word[length]) {
            if (family == FAMILY_NVCC && word[length] == '=')
                return word + length + 1;
            if (flag->form == FORM_EITHER)
                return word + length;
        }
        name += length;
    }
    return NULL;
}

/* `*value` is NULL if it is the next word. */
static const Flag *flag_find(Family family, const char *word, const char **value) {
    for (const Flag *flag = family == FAMILY_GCC ? gcc_flags : nvcc_flags; flag->names; flag++) {
        *value = flag->form == FORM_ALONE ? word : NULL;
        if (word_matches(word, flag->names) ||
            (flag->form != FORM_ALONE && (*value = flag_joined_value(flag, family, word))))
            return flag;
    }
    return NULL;
}

static const Flag *feature_find(Arena *arena, const char *word) {
    static const Flag feature = {"", FORM_ALONE, ROLE_KEYED};

    if (!word_starts_with(word, "-f"))
        return NULL;
    const char *name = word + strlen(word_starts_with(word, "-fno-") ? "-fno-" : "-f");
    return word_matches(arena_copy(arena, name, strcspn(name, "=")), gcc_features) ? &feature
                                                                                   : NULL;
}

static Status passed_flags_check(Parser *parser, const char *known, const char *value) {
    bool is_nvcc = parser->call->family == FAMILY_NVCC;
    Words passed = words_cut(parser->arena, value, is_nvcc ? ", " : ",");

    for (size_t i = 0; i < passed.count; i++) {
        const char *word = passed.items[i];
        int length = (int)strcspn(word, "=");

        if (parser->awaited == known && word[0] != '@')
            parser->awaited = NULL;
        else if (word_matches(arena_format(parser->arena, "%.*s=", length, word), known) &&
                 !word_matches(word, known))
            parser->awaited = word[length] ? NULL : known;
        else if (!word_matches(word, known))
            return refuse(REFUSAL_UNKNOWN_FLAG, "%s is not a known flag", word);
    }
    return ONCECACHE_OK;
}

static bool map_is_plain(const char *map) {
    return strchr(map, '=') && strchr(map, '=') == strrchr(map, '=');
}

static Status flag_read(Parser *parser, const char *word, Argument *argument) {
    Family family = parser->call->family;
    const Flag *flag = flag_find(family, word, &argument->value);

    /* Of the flags that nvcc forwards, only those of one word arrive in one piece. */
    if (!flag && parser->forwards && (flag = flag_find(FAMILY_GCC, word, &argument->value)) &&
        (!argument->value || !(flag->role & ROLES_OF_MEANING)))
        flag = NULL;
    if (!flag && (family == FAMILY_GCC || parser->forwards)) {
        flag = feature_find(parser->arena, word);
        argument->value = word;
    }
    if (!flag || flag->role == ROLE_UNKNOWN)
        return refuse(REFUSAL_UNKNOWN_FLAG, "%s is not a known flag", word);
    if (flag->role == ROLE_NO_COMPILE)
        return refuse(REFUSAL_NOT_A_COMPILE, "%s asks for no compile", word);
    if (!argument->value) {
        if (parser->next == parser->command.count)
            return refuse(REFUSAL_UNKNOWN_FLAG, "%s lacks its value", word);
        argument->value = parser->command.items[parser->next++];
    }
    argument->role = flag->role;
    /* Paths are followed through a map only for gcc and clang, and if both would split it alike. */
    if ((flag->role == ROLE_MAP && !map_is_plain(argument->value)) ||
        (family == FAMILY_NVCC && (flag->role & (ROLE_DEBUG | ROLE_MAP))))
        argument->role = ROLE_PLACED;
    return flag->passes ? passed_flags_check(parser, flag->passes, argument->value) : ONCECACHE_OK;
}

const char *path_suffix(const char *path) {
    const char *dot = strrchr(path_name(path), '.');

    return dot ? dot : path + strlen(path);
}

static Status file_read(Parser *parser, const char *path, Argument *argument) {
    const char *language = parser->language, *suffix = path_suffix(path);
    Call *call = parser->call;

    argument->value = path;
    argument->role = ROLE_LINKED;
    if (!language && (word_matches(suffix, LINKED_SUFFIXES) || strstr(path_name(path), ".so.")))
        return ONCECACHE_OK;

    bool is_header = language ? word_matches(language, "c-header c++-header")
                              : word_matches(suffix, HEADER_SUFFIXES);

    if (!is_header &&
        !(language ? word_matches(language, "c c++ cu") : word_matches(suffix, SOURCE_SUFFIXES)))
        return refuse(REFUSAL_LANGUAGE, "%s is not C, C++ or CUDA", path);
    if (call->family == FAMILY_GCC && word_matches(language ? language : suffix, "cu .cu"))
        return refuse(REFUSAL_LANGUAGE, "CUDA is cached only for nvcc");
    if (call->source)
        return refuse(REFUSAL_SOURCES, "%s is a second source", path);
    if (is_header && call->family == FAMILY_GCC)
        call->mode = MAX(call->mode, MODE_HEADER);
    argument->role = ROLE_SOURCE;
    call->source = path;
    return ONCECACHE_OK;
}

static Mode mode_of(const char *flag) {
    if (word_matches(flag, "-shared --shared"))
        return MODE_SHARED;
    return word_is(flag, "-E") ? MODE_PREPROCESS : MODE_COMPILE;
}

static Status argument_read(Parser *parser) {
    Call *call = parser->call;
    size_t first = parser->next++;
    const char *word = parser->command.items[first];
    Argument argument = {0};

    TRY(word[0] == '-' ? flag_read(parser, word, &argument) : file_read(parser, word, &argument));
    if (argument.role & call->roles & (ROLE_OUTPUT | ROLE_RULE_FILE | ROLE_RULE))
        return refuse(REFUSAL_UNKNOWN_FLAG, "%s is given twice", word);
    if (argument.role == ROLE_LANGUAGE)
        parser->language = word_is(argument.value, "none") ? NULL : argument.value;
    if (argument.role == ROLE_MODE)
        call->mode = MAX(call->mode, mode_of(word));

    argument.words = (Words){parser->command.items + first, parser->next - first};
    call->arguments = arena_extend(parser->arena, call->arguments, call->count, sizeof argument);
    call->arguments[call->count++] = argument;
    call->roles |= argument.role;
    return ONCECACHE_OK;
}

Status call_parse(Arena *arena, Family family, Words command, Call *call) {
    Parser parser = {.arena = arena, .call = call, .command = command, .next = 1};

    *call = (Call){.family = family, .compiler = command.items[0]};
    for (size_t i = 1; family == FAMILY_NVCC && i < command.count; i++)
        parser.forwards |= word_matches(command.items[i], "-forward-unknown* --forward-unknown*");
    while (parser.next < command.count)
        TRY(argument_read(&parser));
    call->output = call_value(call, ROLE_OUTPUT);
    return ONCECACHE_OK;
}

static const char *path_with_suffix(Arena *arena, const char *path, const char *suffix) {
    return arena_format(arena, "%.*s%s", (int)(path_suffix(path) - path), path, suffix);
}

static const char *output_default(Arena *arena, const Call *call) {
    static const struct {
        const char *flags, *suffix;
    } kinds[] = {
        {"-S", ".s"},
        {"-ptx --ptx", ".ptx"},
        {"-cubin --cubin", ".cubin"},
        {"-fatbin --fatbin", ".fatbin"},
    };
    const char *suffix = ".o";

    if (call->mode == MODE_SHARED)
        return "a.out";
    if (call->mode == MODE_HEADER)
        return arena_format(arena, "%s.gch", call->source);
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (call_has(call, kinds[i].flags))
            suffix = kinds[i].suffix;
    return path_with_suffix(arena, path_name(call->source), suffix);
}

static Status rule_complete(Arena *arena, Call *call) {
    if (!(call->roles & ROLES_OF_RULE))
        return ONCECACHE_OK;
    /* Without -o, the names that a link or a header gets differ between versions. */
    if (!(call->roles & ROLE_RULE) || (!(call->roles & ROLE_OUTPUT) && call->mode != MODE_COMPILE))
        return refuse(REFUSAL_UNKNOWN_FLAG, "the dependency flags lack -MD or -o");
    call->rule_file = call_value(call, ROLE_RULE_FILE);
    if (!call->rule_file)
        call->rule_file = path_with_suffix(arena, call->output, ".d");
    return ONCECACHE_OK;
}

Status call_complete(Arena *arena, Call *call) {
    if (call->mode == MODE_PROGRAM || call->mode == MODE_PREPROCESS)
        return refuse(REFUSAL_NOT_A_COMPILE, "it makes a program, or only preprocesses");
    if (!call->source || (call->mode != MODE_SHARED && (call->roles & ROLE_LINKED)))
        return refuse(REFUSAL_SOURCES, "it has no source, or files that it would not use");
    if (!call->output)
        call->output = output_default(arena, call);
    return rule_complete(arena, call);
}

Words call_command(Arena *arena, const Call *call, unsigned without) {
    Words command = {0};

    words_add(arena, &command, call->compiler);
    for (size_t i = 0; i < call->count; i++)
        if (!(call->arguments[i].role & without))
            words_add_all(arena, &command, call->arguments[i].words);
    return command;
}

const char *call_value(const Call *call, Role role) {
    for (size_t i = call->count; i-- > 0;)
        if (call->arguments[i].role == role)
            return call->arguments[i].value;
    return NULL;
}

bool call_has(const Call *call, const char *patterns) {
    for (size_t i = 0; i < call->count; i++)
        for (size_t j = 0; j < call->arguments[i].words.count; j++)
            if (word_matches(call->arguments[i].words.items[j], patterns))
                return true;
    return false;
}
