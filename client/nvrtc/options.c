#include "client/nvrtc/options.h"

#include "client/nvrtc/refusal.h"

/* Names are without their dashes, and are patterns for str_matches(). */
#define TARGET "arch gpu-architecture"
#define PTXAS "Xptxas ptxas-options"
#define LINE_TABLES "G device-debug lineinfo generate-line-info opt-info optimization-info"
#define HOLDS_IR "dlto dlink-time-opt gen-opt-lto optix-ir"
#define PRECOMPILED "pch pch-* create-pch use-pch instantiate-templates-in-pch"

/* Their value may be the next word. */
#define WITH_VALUE                                                                                 \
    TARGET " " PTXAS " D U I define-macro undefine-macro include-path include pre-include std "    \
           "dopt maxrregcount diag-error diag-suppress diag-warn"

#define PLAIN                                                                                      \
    "dc device-c dw device-w rdc relocatable-device-code ewp extensible-whole-program Ofc "        \
    "Ofast-compile ftz prec-sqrt prec-div fmad use_fast_math extra-device-vectorization "          \
    "modify-stack-limit jtd jump-table-density device-stack-protector no-cache frandom-seed "      \
    "no-source-include builtin-move-forward builtin-initializer-list w disable-warnings restrict " \
    "default-device device-as-default-execution-space device-int128 device-float128 err-no "       \
    "display-error-number no-err-no no-display-error-number brief-diag brief-diagnostics "         \
    "split-compile fdevice-syntax-only minimal"

#define PTXAS_PLAIN                                                                                \
    "v verbose O O0 O1 O2 O3 opt-level w disable-warnings warn-* Werror warning-as-error dlcm "    \
    "def-load-cache dscm def-store-cache flcm force-load-cache fscm force-store-cache fmad "       \
    "maxrregcount maxntid minnctapersm allow-expensive-optimizations register-usage-level "        \
    "split-compile suppress-stack-size-warning"

/* The name of "--name=value" or "-name", or "" if the word is no option. */
static const char *option_name(Arena *arena, const char *word) {
    size_t dashes = strspn(word, "-");

    if (dashes == 0 || dashes > 2)
        return "";
    if (dashes == 1 && word[1] && strchr("DUI", word[1]))
        return arena_copy(arena, word + 1, 1);
    return arena_copy(arena, word + dashes, strcspn(word + dashes, "= "));
}

static bool ptxas_options_are_plain(Arena *arena, const char *value) {
    StrList words = strlist_split(arena, value, ", ");

    for (size_t i = 0; i < words.count; i++)
        if (!str_matches(option_name(arena, words.items[i]), PTXAS_PLAIN) &&
            words.items[i][strspn(words.items[i], "0123456789")])
            return false;
    return true;
}

static Status option_apply(Arena *arena, const char *name, const char *value, Options *options) {
    if (str_matches(name, PRECOMPILED))
        return error_uncacheable(REFUSED_PRECOMPILED_HEADER, "it has the option -%s", name);
    /* A value must not hide another option. */
    if (str_matches(name, PTXAS) ? !ptxas_options_are_plain(arena, value)
                                 : *value == '-' || strstr(value, " -"))
        return error_uncacheable(REFUSED_UNKNOWN_OPTION, "-%s has the value %s", name, value);
    if (!str_matches(name, WITH_VALUE " " PLAIN " " LINE_TABLES " " HOLDS_IR))
        return error_uncacheable(REFUSED_UNKNOWN_OPTION, "the option -%s is not known", name);

    if (str_matches(name, TARGET) && *value)
        options->target = value;
    options->has_line_tables |= str_matches(name, LINE_TABLES);
    options->names_folders |= str_matches(name, LINE_TABLES " " HOLDS_IR);
    options->no_cache |= str_equal(name, "no-cache");
    return ONCECACHE_OK;
}

Status options_parse(Arena *arena, StrList words, Options *options) {
    *options = (Options){.target = "default"};
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.items[i] + strspn(words.items[i], " ");
        if (!*word)
            continue;
        const char *name = option_name(arena, word);
        const char *value = word + strspn(word, "-") + strlen(name);
        if (*value)
            value += *value == '=' || *value == ' ';
        else if (str_matches(name, WITH_VALUE) && !(value = words.items[++i]))
            return error_uncacheable(REFUSED_UNKNOWN_OPTION, "%s lacks its value", word);
        TRY(option_apply(arena, name, value, options));
    }
    return ONCECACHE_OK;
}
