#include "daemon/store/lmdb/owner.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "base/cleanup.h"
#include "base/files.h"
#include "base/threads.h"
#include "daemon/runtime/allocate.h"

/* It holds one line: "BOOT DEVICE HEARTBEATS HOST". */
#define OWNER_FILE "owner"
#define OWNER_LINE_SIZE 256
#define BOOT_UNKNOWN "-"
#define HEARTBEAT_MS 1000
#define WATCHED_HEARTBEATS 5

typedef struct Owner {
    char boot[BOOT_ID_SIZE], device[24], heartbeats[24], host[72];
} Owner;

struct OwnerClaim {
    Owner self;
    int folder_fd, fd, stop_fd;
    pthread_t thread;
};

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
           sscanf(line, "%36s %23s %23s %71[^\n]", owner->boot, owner->device, owner->heartbeats,
                  owner->host) == 4;
}

/* Each line is as long as the last, so that it can be written in place. */
static bool owner_write(const OwnerClaim *claim, uint64_t heartbeats) {
    char line[OWNER_LINE_SIZE];

    snprintf(line, sizeof line, "%s %s %020" PRIu64 " %s\n", claim->self.boot, claim->self.device,
             heartbeats, claim->self.host);
    return file_write_at(claim->fd, line, strlen(line), 0) && fsync(claim->fd) == 0;
}

static void *heartbeat_main(void *context) {
    const OwnerClaim *claim = context;
    struct pollfd stop = {.fd = claim->stop_fd, .events = POLLIN};

    for (uint64_t count = 1; poll(&stop, 1, HEARTBEAT_MS) <= 0; count++)
        (void)owner_write(claim, count);
    return NULL;
}

static bool owner_is_silent(int folder_fd, const Owner *owner) {
    for (int i = 0; i < WATCHED_HEARTBEATS; i++) {
        Owner now;
        poll(NULL, 0, HEARTBEAT_MS);
        if (!owner_read(folder_fd, &now) || strcmp(now.heartbeats, owner->heartbeats) != 0)
            return false;
    }
    return true;
}

/* Within one boot the host's name is ignored, because each container has its own. */
static bool owner_has_ended(int folder_fd, const Owner *owner, const Owner *self) {
    if (strcmp(self->boot, BOOT_UNKNOWN) != 0 && strcmp(owner->boot, self->boot) == 0)
        return strcmp(owner->device, self->device) == 0;
    return strcmp(owner->host, self->host) == 0 && owner_is_silent(folder_fd, owner);
}

static void owner_file_remove(int folder_fd) {
    (void)unlinkat(folder_fd, OWNER_FILE, 0);
}

Status owner_claim(int folder_fd, OwnerClaim **out) {
    AUTO(free) OwnerClaim *claim = NEW(OwnerClaim);
    Owner owner = {.host = "another host"};

    TRY(owner_describe_self(folder_fd, &claim->self));
    bool ended = owner_read(folder_fd, &owner) && owner_has_ended(folder_fd, &owner, &claim->self);
    if (ended)
        owner_file_remove(folder_fd);

    AUTO(close) int stop_fd = claim->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (stop_fd < 0)
        return error_from_errno("cannot claim its folder");
    AUTO(close)
    int fd = openat(folder_fd, OWNER_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 && errno == EEXIST && !ended)
        return error_set(ONCECACHE_E_STORE,
                         "an oncecached on %s is using it, through another mount; give each host "
                         "its own store.path. If that daemon has ended, delete the store's file "
                         "'" OWNER_FILE "'",
                         owner.host);
    if (fd < 0)
        return ONCECACHE_OK;
    claim->folder_fd = folder_fd;
    claim->fd = fd;
    if (!owner_write(claim, 0)) {
        owner_file_remove(folder_fd);
        return ONCECACHE_OK;
    }
    errno = thread_start_without_signals(&claim->thread, heartbeat_main, claim);
    if (errno != 0)
        return error_from_errno("cannot start a thread");
    take_fd(&fd);
    take_fd(&stop_fd);
    *out = take(claim);
    return ONCECACHE_OK;
}

void owner_release(OwnerClaim *claim) {
    if (!claim)
        return;
    (void)eventfd_write(claim->stop_fd, 1);
    pthread_join(claim->thread, NULL);
    close(claim->stop_fd);
    close(claim->fd);
    owner_file_remove(claim->folder_fd);
    free(claim);
}

Status owner_forget(const char *folder) {
    char path[PATH_MAX];

    TRY(path_format(path, "%s/" OWNER_FILE, folder));
    (void)unlink(path);
    return ONCECACHE_OK;
}
