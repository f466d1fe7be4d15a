#include "daemon/store/lmdb/owner.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "base/cleanup.h"
#include "base/files.h"

/* It holds one line: "BOOT DEVICE HOST". */
#define OWNER_FILE "owner"
#define OWNER_LINE_SIZE 256
#define BOOT_UNKNOWN "-"

typedef struct Owner {
    char boot[BOOT_ID_SIZE], device[24], host[72];
} Owner;

static Status owner_describe_self(int folder_fd, Owner *owner) {
    struct utsname names;
    struct stat folder;

    if (uname(&names) < 0 || fstat(folder_fd, &folder) < 0)
        return error_from_errno("cannot examine its folder");
    if (!boot_id_read(owner->boot))
        snprintf(owner->boot, sizeof owner->boot, BOOT_UNKNOWN);
    snprintf(owner->device, sizeof owner->device, "%ju", (uintmax_t)folder.st_dev);
    snprintf(owner->host, sizeof owner->host, "%s", names.nodename);
    return ONCECACHE_OK;
}

/* False if the file is incomplete, as it is while another daemon is writing it. */
static bool owner_read(int folder_fd, Owner *owner) {
    AUTO(close) int fd = openat(folder_fd, OWNER_FILE, O_RDONLY | O_CLOEXEC);
    char line[OWNER_LINE_SIZE] = "";

    return fd >= 0 && read(fd, line, sizeof line - 1) > 0 && strchr(line, '\n') &&
           sscanf(line, "%36s %23s %71[^\n]", owner->boot, owner->device, owner->host) == 3;
}

/* Within one boot the host's name is ignored, because each container has its own. */
static bool owner_has_ended(const Owner *owner, const Owner *self) {
    if (strcmp(self->boot, BOOT_UNKNOWN) != 0 && strcmp(owner->boot, self->boot) == 0)
        return strcmp(owner->device, self->device) == 0;
    return strcmp(owner->host, self->host) == 0;
}

Status owner_claim(int folder_fd, bool *claimed) {
    Owner self, owner = {.host = "another host"};

    TRY(owner_describe_self(folder_fd, &self));
    if (owner_read(folder_fd, &owner) && owner_has_ended(&owner, &self))
        owner_release(folder_fd);

    AUTO(close)
    int fd = openat(folder_fd, OWNER_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 && errno == EEXIST && !owner_has_ended(&owner, &self))
        return error_set(ONCECACHE_E_STORE,
                         "an oncecached on %s is using it, through another mount; give each host "
                         "its own store.path. If that daemon has ended, delete the store's file "
                         "'" OWNER_FILE "'",
                         owner.host);
    *claimed =
        fd >= 0 && dprintf(fd, "%s %s %s\n", self.boot, self.device, self.host) > 0 && !fsync(fd);
    if (fd >= 0 && !*claimed)
        owner_release(folder_fd);
    return ONCECACHE_OK;
}

void owner_release(int folder_fd) {
    (void)unlinkat(folder_fd, OWNER_FILE, 0);
}

Status owner_forget(const char *folder) {
    char path[PATH_MAX];

    TRY(path_format(path, "%s/" OWNER_FILE, folder));
    (void)unlink(path);
    return ONCECACHE_OK;
}
