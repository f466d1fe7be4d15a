#include "base/default_paths.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/cleanup.h"

static bool folder_is_usable(const char *folder) {
    char existing[PATH_MAX];
    struct stat found;

    snprintf(existing, sizeof existing, "%s", folder);
    while (stat(existing, &found) < 0 && strcmp(existing, "/") != 0)
        path_parent(existing, existing);
    /* Under sudo, HOME can still name another user's folder. */
    bool foreign = strcmp(existing, folder) == 0 && found.st_uid != geteuid();
    return !foreign && !folder_is_on_network(existing) &&
           faccessat(AT_FDCWD, existing, W_OK | X_OK, AT_EACCESS) == 0;
}

Status user_folder_find(char folder[PATH_MAX]) {
    const char *cache = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");

    folder[0] = '\0';
    /* The XDG specification says to ignore a relative path. */
    if (cache && cache[0] == '/')
        TRY(path_format(folder, "%s/oncecache", cache));
    else if (home && home[0] == '/')
        TRY(path_format(folder, "%s/.cache/oncecache", home));
    if (folder[0] && folder_is_usable(folder))
        return ONCECACHE_OK;
    return path_format(folder, "/var/tmp/oncecache-%u", geteuid());
}

Status user_folder_make(const char *folder) {
    struct stat link, target;

    TRY(folder_make(folder, 0700));
    if (lstat(folder, &link) < 0 || stat(folder, &target) < 0)
        return error_from_errno("cannot examine %s", folder);
    if (link.st_uid != geteuid() || target.st_uid != geteuid())
        return error_set(ONCECACHE_E_SYSTEM, "%s belongs to another user", folder);
    return ONCECACHE_OK;
}

/* A long path goes through a descriptor of its folder, which the caller keeps open meanwhile. */
static int address_make(struct sockaddr_un *address, const char *path, int *folder_fd) {
    size_t capacity = sizeof address->sun_path;
    char folder[PATH_MAX];

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if ((size_t)snprintf(address->sun_path, capacity, "%s", path) < capacity)
        return 0;
    path_parent(folder, path);
    *folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (*folder_fd < 0)
        return -1;
    if ((size_t)snprintf(address->sun_path, capacity, "/proc/self/fd/%d/%s", *folder_fd,
                         path_name(path)) < capacity)
        return 0;
    errno = ENAMETOOLONG;
    return -1;
}

int socket_connect(int socket, const char *path) {
    AUTO(close) int folder_fd = -1;
    struct sockaddr_un address;

    if (address_make(&address, path, &folder_fd) < 0)
        return -1;
    return connect(socket, (struct sockaddr *)&address, sizeof address);
}

int socket_bind(int socket, const char *path) {
    AUTO(close) int folder_fd = -1;
    struct sockaddr_un address;

    if (address_make(&address, path, &folder_fd) < 0)
        return -1;
    return bind(socket, (struct sockaddr *)&address, sizeof address);
}
