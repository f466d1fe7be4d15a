#include "base/default_paths.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/file_system.h"

/* Notes why `choice->folder` is passed over, and returns false. */
static bool candidate_refuse(FolderChoice *choice, const char *cause, const char *file_system) {
    size_t used = strlen(choice->passed_over);

    snprintf(choice->passed_over + used, sizeof choice->passed_over - used, "%s%.200s %s%s",
             used > 0 ? "; " : "", choice->folder, cause, file_system);
    return false;
}

static bool candidate_is_local(FolderChoice *choice) {
    FileSystem system = file_system_of(choice->folder);
    char store[PATH_MAX];

    if (system.locality == LOCALITY_LOCAL)
        return true;
    if (system.locality == LOCALITY_NETWORK)
        return candidate_refuse(choice, "is on a network file system, ", system.name);
    if (!*choice->left_behind && path_format(store, "%s/" USER_STORE_NAME, choice->folder) >= 0 &&
        access(store, F_OK) == 0)
        memcpy(choice->left_behind, store, PATH_MAX);
    return candidate_refuse(choice, "is not known to be local, as it is on ", system.name);
}

static bool candidate_is_own(FolderChoice *choice) {
    struct stat found;

    return stat(choice->folder, &found) < 0 || found.st_uid == geteuid() ||
           candidate_refuse(choice, "belongs to another user", "");
}

static bool candidate_is_writable(FolderChoice *choice) {
    char existing[PATH_MAX];

    path_existing(existing, choice->folder);
    return faccessat(AT_FDCWD, existing, W_OK | X_OK, AT_EACCESS) == 0 ||
           candidate_refuse(choice, "is not writable", "");
}

static bool candidate_is_usable(FolderChoice *choice) {
    /* Under sudo, HOME can still name another user's folder. */
    return candidate_is_own(choice) && candidate_is_local(choice) && candidate_is_writable(choice);
}

bool user_folder_is_usable(const char *folder) {
    FolderChoice choice = {0};

    return path_format(choice.folder, "%s", folder) >= 0 && candidate_is_usable(&choice);
}

Status user_folder_choose(FolderChoice *choice) {
    const char *cache = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");

    *choice->folder = *choice->passed_over = *choice->left_behind = '\0';
    /* The XDG specification says to ignore a relative path. */
    if (cache && cache[0] == '/')
        TRY(path_format(choice->folder, "%s/oncecache", cache));
    else if (home && home[0] == '/')
        TRY(path_format(choice->folder, "%s/.cache/oncecache", home));
    if (*choice->folder && candidate_is_usable(choice))
        return ONCECACHE_OK;

    TRY(path_format(choice->folder, "/var/tmp/oncecache-%u", geteuid()));
    /* A daemon may serve a folder that exists, though this process sees it read-only. */
    if (candidate_is_local(choice) &&
        (access(choice->folder, F_OK) == 0 || candidate_is_writable(choice)))
        return ONCECACHE_OK;

    /* /tmp is often a tmpfs, where the store would count against the memory limit of a job. */
    TRY(path_format(choice->folder, "/tmp/oncecache-%u", geteuid()));
    if (file_system_of(choice->folder).in_memory)
        candidate_refuse(choice, "is in memory", "");
    else if (candidate_is_local(choice))
        return ONCECACHE_OK;
    return error_set(ONCECACHE_E_UNAVAILABLE,
                     "there is no local folder for a daemon of your own, so set XDG_CACHE_HOME to "
                     "one (%s)",
                     choice->passed_over);
}

Status user_folder_find(char folder[PATH_MAX]) {
    FolderChoice choice;

    TRY(user_folder_choose(&choice));
    return path_format(folder, "%s", choice.folder);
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
