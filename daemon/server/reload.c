#include "daemon/server/reload.h"

#include "daemon/config/arguments.h"
#include "daemon/service/service.h"

static Status reload_work(Task *task) {
    Reloader *reloader = CONTAINER_OF(task, Reloader, task);

    TRY(arguments_parse(reloader->argc, reloader->argv, false, &reloader->fresh, &(Action){0}));
    return fleet_check(&reloader->fresh.fleet, &reloader->secrets);
}

static void path_keep(const char *name, const char *old, char fresh[PATH_MAX]) {
    if (*fresh && strcmp(fresh, old) != 0)
        log_warning("%s stays '%s' until the daemon is restarted", name, old);
    memcpy(fresh, old, PATH_MAX);
}

static void settings_apply(Reloader *reloader) {
    Settings *settings = reloader->settings, *fresh = &reloader->fresh;

    path_keep("server.socket", settings->socket, fresh->socket);
    path_keep("admin.socket", settings->admin_socket, fresh->admin_socket);
    path_keep("store.path", settings->store_path, fresh->store_path);
    memcpy(settings->fleet.secret_file, fresh->fleet.secret_file, PATH_MAX);
    if (!settings_agree(settings, fresh, "fleet."))
        log_warning("[fleet] stays as it is, but for its secret, until the daemon is restarted");
    fresh->fleet = settings->fleet;
    *settings = *fresh;
    log_set_level(settings->log_level);
    service_configure(reloader->server->connections.service, &reloader->secrets);
    server_configure(reloader->server);
    log_info("reloaded the settings");
}

static void reload_done(Task *task, Status status) {
    Reloader *reloader = CONTAINER_OF(task, Reloader, task);

    reloader->running = false;
    if (reloader->server->connections.service->stopping)
        return;
    if (status < 0)
        log_error("keeping the old settings: %s", error_message());
    else
        settings_apply(reloader);
    systemd_notify("READY=1");
    if (reloader->again)
        reload_start(reloader);
}

void reload_start(Reloader *reloader) {
    reloader->again = reloader->running;
    if (reloader->running)
        return;
    reloader->running = true;
    systemd_notify("RELOADING=1");
    task_start(&reloader->task, reloader->server->connections.service->loop, NULL, 0, reload_work,
               reload_done);
}
