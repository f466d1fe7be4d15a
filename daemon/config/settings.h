/* The daemon's settings. Parsing, validation, defaults and --help all come from one table. */
#pragma once

#include <stdio.h>

#include "base/files.h"
#include "daemon/config/fleet_settings.h"
#include "daemon/config/principals.h"
#include "daemon/runtime/log.h"

#define SHARED_NAMESPACES_MAX 128
#define SHARED_NAME_MAX 32
/* The value of a size that is set to `auto`. */
#define SIZE_AUTO UINT64_MAX

typedef struct SharedNamespace {
    char name[SHARED_NAME_MAX + 1];
    Principals readers, publishers;
    uint64_t max_size; /* 0 for none */
} SharedNamespace;

/* Holds no pointers, so another thread can be given a copy. */
typedef struct Settings {
    char socket[PATH_MAX];
    uint64_t idle_exit_ms;
    char admin_socket[PATH_MAX];
    Principals admin_group;
    char store_path[PATH_MAX];
    bool store_path_is_given, store_assume_local;
    uint64_t store_max_size, store_max_size_per_user, store_min_free, store_max_age_ms;
    uint64_t memory_max_size, memory_prefetch;
    uint64_t lease_ttl_ms;
    uint64_t limit_connections, limit_bytes, limit_descriptors;
    FleetSettings fleet;
    char metrics_file[PATH_MAX];
    uint64_t metrics_interval_ms;
    LogLevel log_level;
    SharedNamespace shared[SHARED_NAMESPACES_MAX];
    size_t shared_count;
} Settings;

void settings_init(Settings *settings);

/* `name` is SECTION.KEY or namespace.NAME.KEY. A relative path starts at `folder`, if not NULL. */
Status settings_set(Settings *settings, const char *name, const char *value, const char *folder);

/* NULL if there is none of that name. */
const SharedNamespace *settings_shared(const Settings *settings, const char *name);

/* The most that a namespace, shared or private, may store; 0 for no limit of its own. */
uint64_t settings_quota(const Settings *settings, const char *name);

/* Whether `left` and `right` agree on every setting whose name starts with `prefix`. */
bool settings_agree(const Settings *left, const Settings *right, const char *prefix);

/* For --help and the man page: calls `visit` with each setting's name and meaning. */
typedef void ItemVisitor(void *context, const char *term, const char *meaning);
void settings_list(ItemVisitor *visit, void *context);

/* For --check-config: the values in force. */
void settings_print(const Settings *settings, FILE *out);
