/*
 * oncecached's main(). It parses the settings, opens the service (the store and the fleet) and the
 * sockets, and runs the loop until SIGTERM or SIGINT. It then goes on serving until every entry is
 * on disk, and closes the connections. Bad settings, or a failure to open anything, end it at once
 * with an error.
 */
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>

#include "base/default_paths.h"
#include "base/exit.h"
#include "base/files.h"
#include "daemon/config/arguments.h"
#include "daemon/server/server.h"
#include "daemon/service/service.h"
#include "daemon/store/lmdb/crash.h"

static const int handled_signals[] = {SIGTERM, SIGINT, SIGHUP};

typedef struct Daemon {
    Settings settings;
    Service service;
    Server server;
    uv_signal_t signals[COUNT_OF(handled_signals)];
    uv_timer_t watchdog;

    /* For a reload. Looking up user names can block, so the settings are read off the loop. */
    int argc;
    char **argv;
    Task reload;
    Settings fresh;
    HmacKeys fresh_secrets;
    bool reloading, reload_again;
} Daemon;

/* ---- SIGHUP: read the settings again. If they are bad, the old ones stay in force. ---- */

static Status reload_work(Task *task) {
    Daemon *daemon = CONTAINER_OF(task, Daemon, reload);

    TRY(arguments_parse(daemon->argc, daemon->argv, false, &daemon->fresh, &(Action){0}));
    return fleet_check(&daemon->fresh.fleet, &daemon->fresh_secrets);
}

static void path_keep(const char *name, const char *old, char fresh[PATH_MAX]) {
    if (*fresh && strcmp(fresh, old) != 0)
        log_warning("%s stays '%s' until the daemon is restarted", name, old);
    memcpy(fresh, old, PATH_MAX);
}

static void settings_apply(Daemon *daemon) {
    Settings *settings = &daemon->settings, *fresh = &daemon->fresh;

    path_keep("server.socket", settings->socket, fresh->socket);
    path_keep("admin.socket", settings->admin_socket, fresh->admin_socket);
    path_keep("store.path", settings->store_path, fresh->store_path);
    memcpy(settings->fleet.secret_file, fresh->fleet.secret_file, PATH_MAX);
    if (!settings_agree(settings, fresh, "fleet."))
        log_warning(
            "changes to [fleet] need a restart of the daemon; only the secret was reloaded");
    fresh->fleet = settings->fleet;
    *settings = *fresh;
    log_set_level(settings->log_level);
    service_configure(&daemon->service, &daemon->fresh_secrets);
    server_configure(&daemon->server);
    log_info("reloaded the settings");
}

static void reload_start(Daemon *daemon);

static void reload_done(Task *task, Status status) {
    Daemon *daemon = CONTAINER_OF(task, Daemon, reload);

    daemon->reloading = false;
    if (daemon->service.draining)
        return;
    if (status < 0)
        log_error("keeping the old settings: %s", error_message());
    else
        settings_apply(daemon);
    systemd_notify("READY=1");
    if (daemon->reload_again)
        reload_start(daemon);
}

static void reload_start(Daemon *daemon) {
    daemon->reload_again = daemon->reloading;
    if (daemon->reloading)
        return;
    daemon->reloading = true;
    systemd_notify("RELOADING=1");
    task_start(&daemon->reload, daemon->service.loop, NULL, 0, reload_work, reload_done);
}

/* ---- Starting and stopping ---- */

static Status paths_complete(Settings *settings) {
    char folder[PATH_MAX];
    const char *state = getenv("STATE_DIRECTORY");
    bool system = geteuid() == 0;

    /* systemd sets STATE_DIRECTORY from the unit's StateDirectory=. */
    if (!*settings->store_path && state && state[0] == '/' && !strchr(state, ':'))
        TRY(path_format(settings->store_path, "%s", state));

    if (!system && !(*settings->socket && *settings->store_path)) {
        TRY(user_folder_find(folder));
        TRY(user_folder_make(folder));
    }
    if (!*settings->socket)
        TRY(system ? path_format(settings->socket, SYSTEM_SOCKET)
                   : path_format(settings->socket, "%s/" USER_SOCKET_NAME, folder));
    if (!*settings->store_path)
        TRY(system ? path_format(settings->store_path, SYSTEM_STORE)
                   : path_format(settings->store_path, "%s/" USER_STORE_NAME, folder));
    return ONCECACHE_OK;
}

static void process_prepare(void) {
    struct rlimit files;

    /* Fill descriptors 0 to 2 if they are closed, or the store's file could become stderr. */
    for (int fd; (fd = open("/dev/null", O_RDWR)) >= 0;) {
        if (fd > STDERR_FILENO) {
            close(fd);
            break;
        }
    }
    /* With these ignored, write() returns an error instead. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* Until the loop handles it, SIGHUP must not kill the daemon. */
    signal(SIGHUP, SIG_IGN);
    /* By default glibc raises this threshold, and then keeps freed large buffers in every arena. */
    mallopt(M_MMAP_THRESHOLD, (int)MIB);
    /* Each arena but the first reserves 64 MiB of address space. */
    mallopt(M_ARENA_MAX, address_space_limit() < 4 * GIB ? 1 : 4);
    payloads_free_async();
    /* Each client and each large entry in memory takes a descriptor. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &files);
    }
}

static void on_signal(uv_signal_t *handle, int number) {
    Daemon *daemon = handle->data;

    if (number == SIGHUP)
        reload_start(daemon);
    else
        uv_stop(handle->loop);
}

static void daemon_run_until_stopped(Daemon *daemon, uv_loop_t *loop) {
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++) {
        uv_signal_init(loop, &daemon->signals[i]);
        daemon->signals[i].data = daemon;
        uv_signal_start(&daemon->signals[i], on_signal, handled_signals[i]);
    }
    systemd_watchdog_start(&daemon->watchdog, loop);
    log_info("version %s listening on %s, with the store %s", ONCECACHE_VERSION,
             daemon->settings.socket, daemon->settings.store_path);
    systemd_notify("READY=1");
    uv_run(loop, UV_RUN_DEFAULT);

    log_info("stopping");
    systemd_notify("STOPPING=1");
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++) {
        uv_close((uv_handle_t *)&daemon->signals[i], NULL);
        /* Supervisors often signal twice, and that must not cut the drain short. */
        signal(handled_signals[i], SIG_IGN);
    }
    service_drain(&daemon->service);
    uv_close((uv_handle_t *)&daemon->watchdog, NULL);
}

static Status daemon_serve(Daemon *daemon) {
    Settings *settings = &daemon->settings;
    uv_loop_t *loop = uv_default_loop();
    Activation activation;
    Failure result;

    process_prepare();
    log_start();
    crash_guard_install(daemon->argv);
    TRY(systemd_take_sockets(settings->socket, settings->admin_socket, &activation));
    TRY(paths_complete(settings));
    TRY(folder_check_file_system(settings));
    TRY(service_open(&daemon->service, loop, settings));
    if (failure_keep(&result, server_open(&daemon->server, &daemon->service, activation)) >= 0)
        daemon_run_until_stopped(daemon, loop);
    service_stop(&daemon->service);
    server_close(&daemon->server);
    service_close(&daemon->service);
    tasks_stop();
    uv_run(loop, UV_RUN_NOWAIT);
    uv_loop_close(loop);
    return failure_raise(&result);
}

int main(int argc, char **argv) {
    static Daemon daemon;
    int result = EXIT_DONE;
    Action action;

    if (fleet_helper_run(argv, &result))
        return result;
    if (arguments_parse(argc, argv, true, &daemon.settings, &action) < 0 ||
        fleet_check(&daemon.settings.fleet, &(HmacKeys){0}) < 0) {
        log_error("%s", error_message());
        return EXIT_USAGE;
    }
    log_set_level(daemon.settings.log_level);
    switch (action) {
    case ACTION_HELP:
        arguments_describe(stdout);
        break;
    case ACTION_VERSION:
        puts("oncecached " ONCECACHE_VERSION);
        break;
    case ACTION_CHECK_CONFIG:
        settings_print(&daemon.settings, stdout);
        break;
    case ACTION_SERVE:
        daemon.argc = argc;
        daemon.argv = argv;
        if (daemon_serve(&daemon) < 0) {
            log_error("%s", error_message());
            result = EXIT_OTHER;
        }
        log_flush();
    }
    return result;
}
