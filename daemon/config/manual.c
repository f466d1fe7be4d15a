/* Prints oncecached(8) or oncecached.conf(5) from the daemon's tables. Only the build runs it. */
#include <string.h>

#include "base/exit.h"
#include "base/man/roff.h"
#include "daemon/config/arguments.h"

static void item_print(void *out, const char *term, const char *meaning) {
    roff_item(out, term, meaning);
}

static void program_page_print(FILE *out) {
    roff_begin(out, "oncecached", 8, "The daemon of the oncecache compilation cache", DAEMON_USAGE);
    roff_text(out, DAEMON_DETAILS);
    roff_section(out, "OPTIONS");
    arguments_list(item_print, out);
    roff_section(out, "SEE ALSO");
    roff_text(out, "oncecache(1), oncecached.conf(5)");
}

static void settings_page_print(FILE *out) {
    roff_begin(out, "oncecached.conf", 5, "Settings of the oncecache daemon",
               "/etc/oncecache/oncecached.conf\n~/.config/oncecache/oncecached.conf");
    roff_text(out, "An INI file: the setting `store.max_size` is the line `max_size = 20G` under "
                   "`[store]`, and a "
                   "shared namespace is a section `[namespace NAME]`. Sizes are written like 512M "
                   "or 20 GiB, and "
                   "durations like 90s or 30 days. The system service reads the first file, and a "
                   "user's own daemon "
                   "the second.\n\n"
                   "Check a file with `oncecached --config FILE --check-config`, and apply it with "
                   "`systemctl reload oncecached` or SIGHUP.");
    roff_section(out, "SETTINGS");
    settings_list(item_print, out);
    roff_section(out, "SEE ALSO");
    roff_text(out, "oncecache(1), oncecached(8)");
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "8") == 0)
        program_page_print(stdout);
    else if (argc == 2 && strcmp(argv[1], "5") == 0)
        settings_page_print(stdout);
    else
        return EXIT_USAGE;
    return fflush(stdout) == 0 ? EXIT_DONE : EXIT_OTHER;
}
