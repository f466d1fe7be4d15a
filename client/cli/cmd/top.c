/* oncecache top: the compiles in flight, the hit rate and the space in use, as they change. */
#include <curses.h>
#include <langinfo.h>
#include <locale.h>
#include <poll.h>
#include <stdarg.h>
#include <string.h>

#include "base/clock.h"
#include "client/cli/format/format.h"
#include "client/cli/format/lease_table.h"
#include "client/cli/format/time_saved.h"
#include "client/cli/query.h"
#include "client/common/command.h"
#include "client/common/terminal.h"

enum {
    INTERVAL
};

#define INTERVAL_MIN_MS 100
#define SAMPLES_MAX 512
#define GRAPH_ROWS 3
#define GRAPH_MARGIN 8
#define GAUGE_WIDTH 20
#define EIGHTHS 8
#define PAIR_GRAPH 1

typedef struct Sample {
    uint64_t hits, misses;
} Sample;

typedef struct View {
    oncecache_client *client;
    bool all, unicode;
    uint64_t interval_ms;
    Frame statistics, compiles;
    Failure failure; /* of the latest refresh */
    Sample total, samples[SAMPLES_MAX];
    size_t sample_count;
    int row; /* the next to draw */
} View;

static uint64_t view_sum(const View *view, Counter counter) {
    const Pb__Statistics *statistics = frame_reply(&view->statistics)->statistics;
    uint64_t sum = 0;

    for (size_t i = 0; i < statistics->n_spaces; i++)
        sum += counters_get(statistics->spaces[i], counter);
    return sum;
}

/* If the daemon does not answer, the previous figures stay on the screen. */
static Status view_refresh(View *view) {
    AUTO(frame_clear) Frame statistics = {0};
    AUTO(frame_clear) Frame compiles = {0};
    bool first = !view->statistics.message;

    view->client->backoff_until = 0;
    TRY(query_statistics(view->client, view->all, false, &statistics));
    TRY(compiles_query(view->client, view->all, &compiles));
    frame_clear(&view->statistics);
    frame_clear(&view->compiles);
    view->statistics = statistics;
    view->compiles = compiles;
    statistics = compiles = (Frame){0};

    Sample before = view->total;
    view->total = (Sample){view_sum(view, COUNTER_HITS), view_sum(view, COUNTER_MISSES)};
    if (!first)
        view->samples[view->sample_count++ % SAMPLES_MAX] =
            (Sample){view->total.hits - MIN(view->total.hits, before.hits),
                     view->total.misses - MIN(view->total.misses, before.misses)};
    return ONCECACHE_OK;
}

static void line_draw(View *view, attr_t attributes, const char *format, ...) PRINTF_LIKE(3);
static void line_draw(View *view, attr_t attributes, const char *format, ...) {
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (move(view->row++, 0) == ERR)
        return;
    attrset(attributes);
    addstr(text);
    attrset(A_NORMAL);
    /* What did not fit has wrapped. */
    if (move(view->row, 0) != ERR)
        clrtobot();
}

static void gauge_draw(View *view, const char *title, uint64_t used, uint64_t limit) {
    int filled = limit ? (int)(GAUGE_WIDTH * (double)MIN(used, limit) / (double)limit + 0.5) : 0;

    line_draw(view, A_NORMAL, "%-7s [%.*s%*s] %s of %s", title, filled, "||||||||||||||||||||",
              GAUGE_WIDTH - filled, "", size_readable(used).text, size_readable(limit).text);
}

/* An interval without a fetch is a dot, so that it does not look like one without a hit. */
static const char *sample_cell(const View *view, Sample sample, int row) {
    static const char *const blocks[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const plain[] = {" ", "_", "_", "_", "=", "=", "=", "#", "#"};
    uint64_t fetches = sample.hits + sample.misses;

    if (fetches == 0)
        return row == 0 ? "." : " ";
    int height = 1 + (int)((GRAPH_ROWS * EIGHTHS - 1) * sample.hits / fetches);
    return (view->unicode ? blocks : plain)[MAX(MIN(height - row * EIGHTHS, EIGHTHS), 0)];
}

static void graph_draw(View *view) {
    static const char *const marks[GRAPH_ROWS] = {"0%", "", "100%"};
    size_t width = MIN((size_t)MAX(COLS - GRAPH_MARGIN - 1, 1), SAMPLES_MAX);
    size_t shown = MIN(view->sample_count, width);

    line_draw(view, A_BOLD, "Hit rate, a column for each %s",
              duration_readable(view->interval_ms).text);
    for (int row = GRAPH_ROWS - 1; row >= 0 && view->row < LINES; row--) {
        mvprintw(view->row++, 0, "%6s |", marks[row]);
        attrset(COLOR_PAIR(PAIR_GRAPH));
        for (size_t i = view->sample_count - shown; i < view->sample_count; i++)
            addstr(sample_cell(view, view->samples[i % SAMPLES_MAX], row));
        attrset(A_NORMAL);
    }
}

static void totals_draw(View *view) {
    const Pb__Statistics *statistics = frame_reply(&view->statistics)->statistics;
    uint64_t fetches = view->total.hits + view->total.misses;
    TimeSaved saved = {0};
    char spaces[64];

    for (size_t i = 0; i < statistics->n_spaces; i++)
        time_saved_add(&saved, statistics->spaces[i]);
    if (statistics->n_spaces == 1)
        snprintf(spaces, sizeof spaces, "namespace %s", statistics->spaces[0]->space);
    else
        snprintf(spaces, sizeof spaces, "%zu namespaces", statistics->n_spaces);
    line_draw(view, A_BOLD, "oncecache %s, up for %s, %s  (q quits)", statistics->version,
              age_readable(statistics->started_ms).text, spaces);
    line_draw(view, A_STANDOUT, "%s", view->failure.status < 0 ? view->failure.message : "");
    line_draw(view, A_NORMAL, "%-7s %s of %s (%s)%s%s", "Hits",
              count_readable(view->total.hits).text, count_readable(fetches).text,
              percent_readable(view->total.hits, fetches).text, saved.known ? "; jobs were " : "",
              saved.known ? time_saved_describe(saved).text : "");
    line_draw(view, A_NORMAL, "%-7s %s compiling, %s waiting, %s", "Now",
              count_readable(view_sum(view, COUNTER_COMPILING)).text,
              count_readable(view_sum(view, COUNTER_WAITING)).text,
              entries_readable(view_sum(view, COUNTER_ENTRIES)).text);
    if (statistics->fleet)
        line_draw(view, statistics->fleet->up ? A_NORMAL : A_STANDOUT, "%-7s %s in, %s out; %s",
                  "Fleet", count_readable(view_sum(view, COUNTER_FLEET_HITS)).text,
                  count_readable(view_sum(view, COUNTER_FLEET_UPLOADS)).text,
                  fleet_state_line(statistics->fleet).text);
    gauge_draw(view, "Store", statistics->store_used_bytes, statistics->store_max_size);
    gauge_draw(view, "Memory", statistics->memory_used_bytes, statistics->memory_max_size);
}

static void compiles_draw(View *view) {
    const Pb__Compiles *compiles = frame_reply(&view->compiles)->compiles;
    bool several_spaces = compiles_span_namespaces(compiles);

    line_draw(view, A_REVERSE, "%-*s", MIN(COLS, 512), compile_row(NULL, several_spaces).text);
    for (size_t i = 0; i < compiles->n_compiles; i++) {
        if (view->row == LINES - 1 && i + 1 < compiles->n_compiles)
            line_draw(view, A_NORMAL, "and %zu more", compiles->n_compiles - i);
        line_draw(view, A_NORMAL, "%s", compile_row(compiles->compiles[i], several_spaces).text);
    }
}

static void view_draw(View *view) {
    erase();
    view->row = 0;
    totals_draw(view);
    view->row++;
    graph_draw(view);
    view->row++;
    compiles_draw(view);
    refresh();
}

/* False if the user quits, or the terminal has gone. */
static bool view_wait(View *view) {
    uint64_t until = steady_ms() + view->interval_ms;

    for (uint64_t now; (now = steady_ms()) < until;) {
        struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
        view_draw(view);
        poll(&input, 1, (int)MIN(until - now, INT32_MAX));
        if (input.revents & (POLLHUP | POLLERR | POLLNVAL))
            return false;
        for (int key; (key = getch()) != ERR;)
            if (key == 'q' || key == 'Q')
                return false;
    }
    return true;
}

static Status view_show(View *view) {
    (void)setlocale(LC_CTYPE, "");
    view->unicode = strcmp(nl_langinfo(CODESET), "UTF-8") == 0;

    SCREEN *screen = newterm(NULL, stdout, stdin);
    /* Containers often lack the terminfo entry for the host's terminal. */
    if (!screen && !(screen = newterm("xterm", stdout, stdin)))
        return error_set(ONCECACHE_E_SYSTEM, "this terminal is unknown; check TERM, or use "
                                             "`oncecache leases` and `oncecache stats`");
    if (colour_is_wanted() && start_color() != ERR && use_default_colors() != ERR)
        init_pair(PAIR_GRAPH, COLOR_GREEN, -1);
    cbreak();
    noecho();
    curs_set(0);
    nodelay(stdscr, TRUE);
    while (view_wait(view))
        failure_keep(&view->failure, view_refresh(view));
    endwin();
    delscreen(screen);
    return ONCECACHE_OK;
}

static void view_clear_cleanup(View *view) {
    frame_clear(&view->statistics);
    frame_clear(&view->compiles);
}

static int top(Invocation *invocation) {
    AUTO(view_clear)
    View view = {.client = invocation->client, .all = !invocation->space, .interval_ms = 1000};

    TRY(option_duration(invocation, INTERVAL, &view.interval_ms));
    view.interval_ms = MAX(view.interval_ms, INTERVAL_MIN_MS);
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return error_set(ONCECACHE_E_INVALID, "top needs a terminal; `oncecache leases` and "
                                              "`oncecache stats` print the same once");
    if (view.all)
        admin_connect_if_allowed(view.client);
    TRY(view_refresh(&view));
    return view_show(&view);
}

const Command top_command = {
    .name = "top",
    .operands = "",
    .summary = "Watch compiles, waiters and the hit rate",
    .details = "It covers every namespace that you may read. In the graph, a dot is an interval\n"
               "in which nothing was fetched. Press q to leave.",
    .example = "oncecache top\nsudo oncecache top --interval 5s",
    .options = {[INTERVAL] = {"interval", 'd', OPTION_VALUE, "TIME", "between two looks (1s)"}},
    .administers = true,
    .run = top,
};
