/* oncecache completion: scripts for bash and zsh, made from the table of commands. */
#include <stdio.h>
#include <string.h>

#include "client/cli/commands.h"

/* Lists the first keys and names that the daemon has; the keys of leases for --revoke. */
#define KEYS_FUNCTION                                                                              \
    "_oncecache_keys() { \"$1\" ls --quiet --limit 2000 2>/dev/null | cut -c1-12; }\n"             \
    "_oncecache_entries() {\n"                                                                     \
    "    _oncecache_keys \"$1\"\n"                                                                 \
    "    \"$1\" ls --bare-names --limit 2000 2>/dev/null | sort -u\n"                              \
    "}\n"                                                                                          \
    "_oncecache_leases() { \"$1\" leases 2>/dev/null | grep -o '^[0-9a-f]\\{12\\}'; }\n\n"

typedef enum Completes {
    COMPLETES_NOTHING,
    COMPLETES_FILE,
    COMPLETES_FOLDER,
    COMPLETES_KEY,
    COMPLETES_ENTRY, /* a key or a name */
    COMPLETES_LEASE,
    COMPLETES_CHOICE,
} Completes;

static Completes word_completes(const char *word) {
    word += word[0] == '[';
    if (strncmp(word, "FILE", 4) == 0)
        return COMPLETES_FILE;
    if (strncmp(word, "DIR", 3) == 0)
        return COMPLETES_FOLDER;
    if (strncmp(word, "KEY|NAME", 8) == 0)
        return COMPLETES_ENTRY;
    if (strncmp(word, "KEY", 3) == 0)
        return COMPLETES_KEY;
    return word[0] >= 'a' && word[0] <= 'z' ? COMPLETES_CHOICE : COMPLETES_NOTHING;
}

static Completes option_completes(const Option *option) {
    return strcmp(option->name, "revoke") == 0 ? COMPLETES_LEASE : word_completes(option->value);
}

static bool option_takes_word(const Option *option) {
    return option->kind != OPTION_FLAG && option->kind != OPTION_OPTIONAL;
}

/* What a shell calls each, with the choices of "a|b" between `open` and `close`. */
typedef struct Dialect {
    const char *actions[COMPLETES_CHOICE];
    const char *open, *close;
} Dialect;

static void action_print(const Dialect *dialect, Completes completes, const char *word) {
    if (completes != COMPLETES_CHOICE) {
        fputs(dialect->actions[completes], stdout);
        return;
    }
    fputs(dialect->open, stdout);
    for (; *word && *word != ' '; word++)
        putchar(*word == '|' ? ' ' : *word);
    fputs(dialect->close, stdout);
}

static const char *word_next(const char *word) {
    word += strcspn(word, " ");
    return word + strspn(word, " ");
}

/* ---- bash ---- */

static const Dialect bash = {{"nothing", "file", "folder", "key", "entry", "lease"}, "'=", "'"};

static const char bash_driver[] =
    "    *) return ;;\n"
    "    esac\n\n"
    "    # bash makes a word of the = in --option=value.\n"
    "    local i word wants= position=0 options_ended=\n"
    "    for ((i = 2; i <= COMP_CWORD; i++)); do\n"
    "        word=${COMP_WORDS[i]}\n"
    "        if [[ $word == = && ${COMP_WORDS[i - 1]} == --* ]]; then\n"
    "            wants=${values[${COMP_WORDS[i - 1]}=]:-${wants:-nothing}}\n"
    "            ((i < COMP_CWORD)) || current=\n"
    "        elif [[ $wants ]]; then\n"
    "            ((i == COMP_CWORD)) || wants=\n"
    "        elif [[ $word == -* && ! $options_ended ]]; then\n"
    "            [[ $word != -- ]] || options_ended=1\n"
    "            wants=${values[$word]:-}\n"
    "            ((i < COMP_CWORD)) || wants=\"=$options\"\n"
    "        elif [[ ${operands[0]:-} == command ]]; then\n"
    "            declare -F _command_offset >/dev/null && { _command_offset \"$i\"; return; }\n"
    "            wants=command\n"
    "            ((i == COMP_CWORD)) || wants=file\n"
    "            break\n"
    "        elif ((i < COMP_CWORD)); then\n"
    "            ((position + repeats < ${#operands[@]})) && position=$((position + 1))\n"
    "        else\n"
    "            wants=${operands[position]:-=$options}\n"
    "        fi\n"
    "    done\n"
    "    case $wants in\n"
    "    file) compopt -o default 2>/dev/null ;;\n"
    "    folder) compopt -o dirnames 2>/dev/null ;;\n"
    "    command) mapfile -t COMPREPLY < <(compgen -c -- \"$current\") ;;\n"
    "    key) wants==$(_oncecache_keys \"$1\") ;;\n"
    "    entry)\n"
    "        # A name is any text, so it is quoted here, and compgen must not expand it.\n"
    "        while IFS= read -r word; do\n"
    "            if [[ $current == [\\\"\\']* ]]; then\n"
    "                [[ $word == *[\\\"\\'\\$\\`\\\\!]* || $word != \"${current:1}\"* ]] || "
    "COMPREPLY+=(\"$word\")\n"
    "            elif [[ $word && $word == \"${current//\\\\/}\"* ]]; then\n"
    "                printf -v word %q \"$word\"\n"
    "                COMPREPLY+=(\"$word\")\n"
    "            fi\n"
    "        done < <(_oncecache_entries \"$1\") ;;\n"
    "    lease) wants==$(_oncecache_leases \"$1\") ;;\n"
    "    esac\n"
    "    [[ $wants != =* ]] || mapfile -t COMPREPLY < <(compgen -W \"${wants#=}\" -- "
    "\"$current\")\n"
    "}\n\n"
    "complete -F _oncecache oncecache\n";

static void bash_command_print(const Command *command) {
    Options options = command_options(command);

    printf("    %s)\n        options='", command->name);
    for (size_t i = 0; i < options.count; i++)
        printf("%s--%s", i > 0 ? " " : "", options.items[i].name);
    fputs("'\n        values=(", stdout);
    for (const Option *option = options.items; option < options.items + options.count; option++) {
        if (option->kind == OPTION_FLAG)
            continue;
        printf(" [--%s%s]=", option->name, option_takes_word(option) ? "" : "=");
        action_print(&bash, option_completes(option), option->value);
        if (option->letter) {
            printf(" [-%c]=", option->letter);
            action_print(&bash, option_completes(option), option->value);
        }
    }
    fputs(" )\n        operands=(", stdout);
    if (command->operand_count == OPERANDS_ARE_COMMAND)
        fputs(" command", stdout);
    for (const char *word = command->operands;
         *word && command->operand_count != OPERANDS_ARE_COMMAND; word = word_next(word)) {
        putchar(' ');
        action_print(&bash, word_completes(word), word);
    }
    printf(" ) repeats=%d\n        ;;\n", strstr(command->operands, "...") != NULL);
}

static void bash_print(void) {
    const Command *command;

    fputs("# bash completion for oncecache, from `oncecache completion bash`.\n\n" KEYS_FUNCTION
          "_oncecache() {\n"
          "    local current=${COMP_WORDS[COMP_CWORD]} options operands repeats\n"
          "    local -A values\n"
          "    COMPREPLY=()\n"
          "    if ((COMP_CWORD == 1)) || [[ ${COMP_WORDS[1]} == help ]]; then\n"
          "        mapfile -t COMPREPLY < <(compgen -W '--help --version",
          stdout);
    for (size_t i = 0; (command = command_at(i)); i++)
        printf(" %s", command->name);
    fputs("' -- \"$current\")\n        return\n    fi\n    case ${COMP_WORDS[1]} in\n", stdout);
    for (size_t i = 0; (command = command_at(i)); i++)
        bash_command_print(command);
    fputs(bash_driver, stdout);
}

/* ---- zsh ---- */

static const Dialect zsh = {{" ", "_files", "_files -/", "{compadd -- $(_oncecache_keys $program)}",
                             "{compadd -- ${(f)\"$(_oncecache_entries $program)\"}}",
                             "{compadd -- $(_oncecache_leases $program)}"},
                            "(",
                            ")"};

/* Within single quotes, and within _arguments' brackets. */
static void zsh_text_print(const char *text) {
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\'", stdout);
        else if (strchr("[]:\\", *text))
            putchar('\\');
        putchar(*text);
    }
}

static void zsh_option_print(const Option *option, bool as_letter) {
    printf(" \\\n            '%s", option->kind == OPTION_REPEATED ? "*" : "");
    if (as_letter)
        printf("-%c%s[", option->letter, option_takes_word(option) ? "+" : "");
    else
        printf("--%s%s[", option->name,
               option_takes_word(option)     ? "="
               : option->kind == OPTION_FLAG ? ""
                                             : "=-");
    zsh_text_print(option->help);
    putchar(']');
    if (option->kind != OPTION_FLAG) {
        printf("%s%s:", option_takes_word(option) ? ":" : "::", option->value);
        action_print(&zsh, option_completes(option), option->value);
    }
    putchar('\'');
}

static void zsh_command_print(const Command *command) {
    Options options = command_options(command);
    bool runs_command = command->operand_count == OPERANDS_ARE_COMMAND;

    printf("    %s)\n        _arguments -s -S", command->name);
    for (size_t i = 0; i < options.count; i++) {
        zsh_option_print(&options.items[i], false);
        if (options.items[i].letter)
            zsh_option_print(&options.items[i], true);
    }
    if (runs_command)
        fputs(" \\\n            '(-)*::command:_oncecache_command'", stdout);
    for (const char *word = command->operands; *word && !runs_command; word = word_next(word)) {
        int length = (int)strcspn(word, " ");
        printf(" \\\n            '%s:%.*s:", word[length - 1] == '.' ? "*" : "", length, word);
        action_print(&zsh, word_completes(word), word);
        putchar('\'');
    }
    fputs("\n        ;;\n", stdout);
}

static void zsh_print(void) {
    const Command *command;

    fputs("#compdef oncecache\n# zsh completion for oncecache, from `oncecache completion "
          "zsh`.\n\n" KEYS_FUNCTION "_oncecache_command() {\n"
          "    [[ $words[1] != -- ]] || { shift words; (( CURRENT-- )) }\n"
          "    _normal\n"
          "}\n\n"
          "_oncecache() {\n"
          "    local program=$words[1]\n"
          "    local -a described=(",
          stdout);
    for (size_t i = 0; (command = command_at(i)); i++) {
        printf("\n        '%s:", command->name);
        zsh_text_print(command->summary);
        putchar('\'');
    }
    fputs("\n    )\n"
          "    if (( CURRENT == 2 )) || [[ $words[2] == help ]]; then\n"
          "        _describe command described\n"
          "        return\n"
          "    fi\n"
          "    shift words\n"
          "    (( CURRENT-- ))\n"
          "    case $words[1] in\n",
          stdout);
    for (size_t i = 0; (command = command_at(i)); i++)
        zsh_command_print(command);
    fputs("    esac\n}\n\n"
          "if [[ $zsh_eval_context[-1] == loadautofunc ]]; then\n"
          "    _oncecache \"$@\"\n"
          "else\n"
          "    compdef _oncecache oncecache\n"
          "fi\n",
          stdout);
}

static int completion(Invocation *invocation) {
    const char *shell = invocation->operands[0];

    if (strcmp(shell, "bash") == 0)
        bash_print();
    else if (strcmp(shell, "zsh") == 0)
        zsh_print();
    else
        return error_set(ONCECACHE_E_INVALID, "there is completion for bash and zsh, not '%s'",
                         shell);
    return EXIT_DONE;
}

const Command completion_command = {
    .name = "completion",
    .operands = "bash|zsh",
    .operand_count = 1,
    .summary = "Print a shell's completion script",
    .details = "`cmake --install` and the Debian package put both where the shells look.",
    .example = "source <(oncecache completion bash)",
    .run = completion,
};
